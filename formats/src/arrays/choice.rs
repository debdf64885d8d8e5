//! Which of a file's named arrays holds the vectors, and which the keys.

use shardvec_protocol::quoted;

use super::Array;
use crate::ReadOptions;
use crate::block::{Contents, KeyOrigin};
use crate::error::{Result, Within, bail, error, listed};
use crate::keys::is_key_name;

type Named = (String, Array);

pub fn choose(mut arrays: Vec<Named>, options: &ReadOptions) -> Result<Contents> {
    arrays.sort_by(|a, b| a.0.cmp(&b.0));
    let (name, vectors) = vectors(&arrays, options)?;
    let mut contents = vectors.clone().into_vectors(options.dim).within(quoted(name))?;
    contents.notes.insert(0, format!("vectors: {}", quoted(name)));
    if options.wants_own_keys()
        && let Some((name, keys)) = keys(&arrays, name, vectors.shape[0], options)?
    {
        let mut apart = keys.clone().into_keys().within(quoted(name))?;
        apart.notes = vec![format!("keys: {}", quoted(name))];
        contents.keys = KeyOrigin::Apart(Box::new(apart));
    }
    Ok(contents)
}

fn vectors<'a>(arrays: &'a [Named], options: &ReadOptions) -> Result<&'a Named> {
    let is_matrix = |(_, array): &&Named| array.shape.len() == 2 && array.element.is_number();
    let mut matrices: Vec<&Named> = arrays.iter().filter(is_matrix).collect();
    // A model has hundreds of matrices, and its embeddings should not be cut from the list.
    matrices.sort_by_key(|(name, _)| !name.contains("emb"));
    if let Some(wanted) = &options.tensor {
        return find(arrays, wanted, "--tensor", matrices);
    }
    let floats: Vec<&Named> =
        matrices.iter().copied().filter(|(_, array)| array.element.is_float()).collect();
    match (&floats[..], &matrices[..], arrays) {
        (&[only], ..) | (_, &[only], _) | (_, _, [only]) => Ok(only),
        (_, [], _) => bail!("there is no matrix of numbers, only {}", describe(arrays)),
        _ => bail!("name the matrix to import with --tensor: {}", describe(matrices)),
    }
}

fn keys<'a>(
    arrays: &'a [Named],
    vectors: &str,
    rows: u64,
    options: &ReadOptions,
) -> Result<Option<&'a Named>> {
    let fits = |(name, array): &&Named| {
        name != vectors && (array.shape == [rows] || array.shape == [rows, 1])
    };
    if let Some(wanted) = &options.key_column {
        return find(arrays, wanted, "--key-column", arrays.iter().filter(fits)).map(Some);
    }
    // An array that is named as keys are counts even if it does not fit: that must be an error.
    let is_named =
        |(name, array): &&Named| name != vectors && array.shape.len() < 2 && is_key_name(name);
    let could_be = |(_, array): &&Named| array.element.is_integer() || array.element.is_string();
    // `arr_0` is what numpy calls an array that was saved without a name.
    let is_likely = |(name, array): &&Named| {
        let name = name.to_lowercase();
        let ends = ["id", "key"].iter().any(|end| name.trim_end_matches('s').ends_with(end));
        array.element.is_string() || ends || name.starts_with("arr_")
    };
    let named: Vec<&Named> = arrays.iter().filter(is_named).collect();
    let possible: Vec<&Named> = arrays.iter().filter(fits).filter(could_be).collect();
    let likely: Vec<&Named> = possible.iter().copied().filter(is_likely).collect();
    match (&named[..], &likely[..]) {
        (&[only], _) | ([], &[only]) => Ok(Some(only)),
        // One array of integers beside the vectors may well be their ids; a crowd of them is a model.
        ([], []) if possible.len() != 1 => Ok(None),
        _ => bail!(
            "name the keys with --key-column, or number the rows with --no-keys: {}",
            describe(if named.is_empty() { possible } else { named })
        ),
    }
}

fn find<'a>(
    arrays: &'a [Named],
    wanted: &str,
    flag: &str,
    choices: impl IntoIterator<Item = &'a Named>,
) -> Result<&'a Named> {
    arrays.iter().find(|(name, _)| name == wanted).ok_or_else(|| {
        error!("{flag} {} is not there; the choices are {}", quoted(wanted), describe(choices))
    })
}

fn describe<'a>(arrays: impl IntoIterator<Item = &'a Named>) -> String {
    let one =
        |(name, array): &Named| format!("{} ({} {:?})", quoted(name), array.element, array.shape);
    listed(arrays.into_iter().map(one))
}
