//! The raw encoding: ids and rows as bare little-endian numbers, with options in the query.

use bytes::Bytes;

use crate::fields::Fields;
use crate::{FloatType, Keys, Limits, Lookup, Matrix, Request, Result, cast, ensure, quoted};

pub const CONTENT_TYPE: &str = "application/octet-stream";

/// Decodes a write. If it carries rows, `dim` gives their width in the version that it names.
pub fn decode<R: Request>(
    table: &str,
    query: &str,
    body: &Bytes,
    dim: impl FnOnce(Option<u64>) -> Result<usize>,
    limits: &Limits,
) -> Result<R> {
    let mut fields = Fields::default();
    for (name, text) in form_urlencoded::parse(query.as_bytes()) {
        let name = fields.admit::<R>(&name)?;
        fields.set_option(name, &text)?;
    }
    let has_rows = R::FIELDS.iter().any(|field| matches!(*field, "vectors" | "grads"));
    let dim = has_rows.then(|| dim(fields.version)).transpose()?;
    read_body(&mut fields, body, dim, limits)?;
    fields.finish(Some(table))
}

/// Decodes a lookup, and whether it asks for [`missing_bitmap`] after the rows.
pub fn decode_lookup(
    table: &str,
    query: &str,
    body: &Bytes,
    limits: &Limits,
) -> Result<(Lookup, bool)> {
    let mut fields = Fields::default();
    let mut report = false;
    for (name, text) in form_urlencoded::parse(query.as_bytes()) {
        if name == "report" {
            ensure!(
                text == "missing",
                BadRequest,
                "`report` is {}; expected missing",
                quoted(&text)
            );
            report = true;
        } else {
            let name = fields.admit::<Lookup>(&name)?;
            fields.set_option(name, &text)?;
        }
    }
    read_body(&mut fields, body, None, limits)?;
    Ok((fields.finish(Some(table))?, report))
}

fn read_body(fields: &mut Fields, body: &Bytes, dim: Option<usize>, limits: &Limits) -> Result<()> {
    // A pushed bag has `bag_size` ids to its one row.
    let ids_a_row = dim.and(fields.bag_size).unwrap_or(1).max(1);
    limits.check_ids(ids_a_row)?;
    let unit = ids_a_row * 8 + dim.unwrap_or(0) * 4;
    ensure!(
        body.len().is_multiple_of(unit),
        BadRequest,
        "the body takes {} bytes; expected a multiple of {unit}: 8 for each id{}",
        body.len(),
        dim.map_or(String::new(), |dim| format!(", then 4 for each of a row's {dim} values"))
    );
    let count = body.len() / unit * ids_a_row;
    limits.check_ids(count)?;
    fields.ids = Some(Keys::Ints(cast(&body[..count * 8]).into_owned()));
    fields.rows = dim.and_then(|dim| Matrix::new(FloatType::F32, dim, body.slice(count * 8..)));
    Ok(())
}

/// One bit for each of `ids` ids, lowest bit first, set at the `missing` positions.
pub fn missing_bitmap(missing: &[u64], ids: usize) -> Bytes {
    let mut bitmap = vec![0u8; ids.div_ceil(8)];
    for &at in missing {
        bitmap[at as usize / 8] |= 1 << (at % 8);
    }
    bitmap.into()
}
