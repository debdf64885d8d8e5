//! Prints lookup replies.

use crate::LookupReply;

/// The most that a printed f32 and its comma take, as in `-1234567800000000.0,`.
pub const MAX_FLOAT_BYTES: usize = 20;

pub fn encode_lookup(reply: &LookupReply) -> Vec<u8> {
    let mut out = Vec::new();
    write_lookup(&mut out, reply);
    out
}

pub fn encode_lookups(replies: &[LookupReply]) -> Vec<u8> {
    let mut out = b"{\"results\":".to_vec();
    write_list(&mut out, replies, write_lookup);
    out.push(b'}');
    out
}

/// Prints finite floats as a list, each with the fewest digits that read back as the same f32.
pub fn write_floats(out: &mut Vec<u8>, values: &[f32]) {
    let mut digits = zmij::Buffer::new();
    write_list(out, values, |out, &value| out.extend(digits.format_finite(value).as_bytes()));
}

fn write_lookup(out: &mut Vec<u8>, reply: &LookupReply) {
    let values = reply.vectors.to_f32();
    out.reserve(values.len() * 13 + 64);
    out.extend(b"{\"vectors\":");
    write_list(out, values.chunks(reply.vectors.dim()), write_floats);
    out.extend(b",\"missing\":");
    write_list(out, reply.missing.iter().copied(), write_integer);
    out.extend(b",\"version\":");
    write_integer(out, reply.version);
    out.push(b'}');
}

fn write_integer(out: &mut Vec<u8>, value: u64) {
    out.extend(itoa::Buffer::new().format(value).as_bytes());
}

#[inline]
fn write_list<T>(
    out: &mut Vec<u8>,
    items: impl IntoIterator<Item = T>,
    mut write_item: impl FnMut(&mut Vec<u8>, T),
) {
    out.push(b'[');
    for item in items {
        write_item(out, item);
        out.push(b',');
    }
    out.pop_if(|last| *last == b',');
    out.push(b']');
}
