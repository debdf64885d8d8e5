//! The bodies of requests to shardvec.

use shardvec_protocol::{
    FloatType, KeyKind, Lookup, Matrix, Pool, Pooling, Push, Request, Upsert, frame, json,
};

use super::Call;
use crate::dataset::{Dataset, GRADIENT, string_key};
use crate::{Encoding, Options};

pub struct Bodies {
    table: String,
    encoding: Encoding,
    dataset: Dataset,
    bags: Option<(Pool, usize)>,
    reply_dtype: FloatType,
    row: Vec<f32>,
}

impl Bodies {
    pub fn new(table: &str, options: &Options) -> Self {
        Self {
            table: table.to_owned(),
            encoding: options.encoding(),
            dataset: Dataset::new(options),
            bags: options.bag_size.map(|size| (options.pool, size)),
            reply_dtype: options.reply_dtype,
            row: vec![0.0; options.dim],
        }
    }

    /// The options of a lookup, where the encoding has no room for them in the body.
    pub fn lookup_query(&self) -> String {
        let bags = self.bags.map(|(pool, size)| format!("pool={pool}&bag_size={size}"));
        let dtype = self.narrow_reply().map(|dtype| format!("dtype={dtype}"));
        let query = bags.into_iter().chain(dtype).collect::<Vec<_>>().join("&");
        match self.encoding {
            Encoding::Raw if !query.is_empty() => format!("?{query}"),
            _ => String::new(),
        }
    }

    pub fn write(&mut self, call: Call, ids: &[u64], out: &mut Vec<u8>) {
        match self.encoding {
            Encoding::Raw => {
                out.extend_from_slice(bytemuck::cast_slice(ids));
                self.each_row(call, ids, |row| out.extend_from_slice(bytemuck::cast_slice(row)));
            }
            Encoding::Frame => self.write_frame(call, ids, out),
            Encoding::Json => self.write_json(call, ids, out),
        }
    }

    fn narrow_reply(&self) -> Option<FloatType> {
        Some(self.reply_dtype).filter(|&dtype| dtype != FloatType::F32)
    }

    /// Hands over the row that the call carries for each id, if it carries any.
    fn each_row(&mut self, call: Call, ids: &[u64], mut take: impl FnMut(&[f32])) {
        match call {
            Call::Lookup => {}
            Call::Upsert => ids.iter().for_each(|&id| {
                self.dataset.values(id, 0, &mut self.row);
                take(&self.row);
            }),
            Call::Push => {
                self.row.fill(GRADIENT);
                ids.iter().for_each(|_| take(&self.row));
            }
        }
    }

    fn write_frame(&mut self, call: Call, ids: &[u64], out: &mut Vec<u8>) {
        let (keys, dim) = (self.dataset.to_keys(ids), self.dataset.dim());
        let mut values = Vec::with_capacity(if call == Call::Lookup { 0 } else { ids.len() * dim });
        self.each_row(call, ids, |row| values.extend_from_slice(row));
        let part = match call {
            Call::Lookup => {
                let pooling = self.bags.map(|(pool, size)| {
                    Pooling::with_bag_size(pool, size, ids.len()).expect("bags divide a batch")
                });
                let dtype = self.reply_dtype;
                Lookup { pooling, dtype, ..Lookup::new(&self.table, keys) }.to_part()
            }
            Call::Upsert => Upsert::new(&self.table, keys, Matrix::from_f32(dim, values)).to_part(),
            Call::Push => Push::new(&self.table, keys, Matrix::from_f32(dim, values)).to_part(),
        };
        frame::encode(vec![part]).iter().for_each(|chunk| out.extend_from_slice(chunk));
    }

    fn write_json(&mut self, call: Call, ids: &[u64], out: &mut Vec<u8>) {
        out.extend_from_slice(b"{\"ids\":[");
        for &id in ids {
            if self.dataset.keys == KeyKind::String {
                out.push(b'"');
                out.extend_from_slice(&string_key(id));
                out.push(b'"');
            } else {
                out.extend_from_slice(itoa::Buffer::new().format(id).as_bytes());
            }
            out.push(b',');
        }
        close_list(out);
        if call == Call::Lookup {
            if let Some((pool, size)) = self.bags {
                out.extend(format!(",\"pool\":\"{pool}\",\"bag_size\":{size}").bytes());
            }
            if let Some(dtype) = self.narrow_reply() {
                out.extend(format!(",\"dtype\":\"{dtype}\"").bytes());
            }
        } else {
            let field = if call == Call::Push { ",\"grads\":[" } else { ",\"vectors\":[" };
            out.extend_from_slice(field.as_bytes());
            self.each_row(call, ids, |row| {
                json::write_floats(out, row);
                out.push(b',');
            });
            close_list(out);
        }
        out.push(b'}');
    }
}

fn close_list(out: &mut Vec<u8>) {
    out.pop_if(|last| *last == b',');
    out.push(b']');
}
