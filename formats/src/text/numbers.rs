//! Numbers and vectors, as programs print them.

use super::fraction;
use crate::error::{Result, bail, ensure, error, shown};
use crate::options::Decimal;

/// The finite number at the start of `text`, and what follows it.
#[inline(always)]
pub fn leading(text: &[u8]) -> Option<(f32, &[u8])> {
    let (value, length) = fraction::leading(text).or_else(|| any_leading(text))?;
    Some((value, &text[length..]))
}

#[inline(never)]
fn any_leading(text: &[u8]) -> Option<(f32, usize)> {
    fast_float2::parse_partial::<f32, _>(text).ok().filter(|(value, _)| value.is_finite())
}

/// Whether this is a number of any size, NaN and infinity included.
pub fn is_number(text: &[u8]) -> bool {
    fast_float2::parse::<f64, _>(text).is_ok()
}

pub fn is_integer(text: &[u8]) -> bool {
    let ([b'-' | b'+', digits @ ..] | digits) = text;
    !digits.is_empty() && digits.iter().all(u8::is_ascii_digit)
}

pub fn parse(text: &[u8]) -> Result<f32> {
    let text = text.trim_ascii();
    match leading(text) {
        Some((value, [])) => Ok(value),
        _ if text.is_empty() => bail!("a value is empty; expected a number"),
        _ if is_number(text) && text.iter().any(u8::is_ascii_digit) => {
            bail!("the value {} is too large for f32", shown(text))
        }
        _ => bail!("the value {} is not a finite number", shown(text)),
    }
}

/// Like [`parse`], with either decimal mark. The other mark is refused: it may group thousands.
pub fn parse_with(text: &[u8], decimal: Decimal, buffer: &mut Vec<u8>) -> Result<f32> {
    let (other, flag) = match decimal {
        Decimal::Point => (b',', "comma"),
        Decimal::Comma => (b'.', "point"),
    };
    ensure!(
        !text.contains(&other),
        "the value {} holds a {flag}, unlike the others; --decimal says which mark is meant, \
         and thousands must not be grouped",
        shown(text)
    );
    buffer.clear();
    buffer.extend(text.iter().map(|&byte| if byte == b',' { b'.' } else { byte }));
    parse(buffer)
}

/// Whether a cell starts as a list of numbers does, which `[CLS]` does not.
pub fn starts_as_list(cell: &[u8]) -> bool {
    let inner = without_call(cell.trim_ascii());
    let opens = |byte: &u8| b"[({".contains(byte);
    let first = inner.iter().position(|byte| !opens(byte) && !byte.is_ascii_whitespace());
    first.is_some_and(|at| {
        at > 0 && (b"0123456789-+.]".contains(&inner[at]) || inner[at..].starts_with(b"np."))
    })
}

/// The list inside numpy's `array([...], dtype=float32)` or PyTorch's `tensor([...])`.
fn without_call(cell: &[u8]) -> &[u8] {
    let inner = cell.strip_prefix(b"array(").or_else(|| cell.strip_prefix(b"tensor("));
    inner.and_then(|inner| Some(&inner[..=memchr::memrchr(b']', inner)?])).unwrap_or(cell)
}

/// Appends the numbers of a cell such as `[1, 2]`, `[1. 2.]`, `{1,2}` or `1 2`.
pub fn parse_list(cell: &[u8], values: &mut Vec<f32>) -> Result<()> {
    let mut rest = without_call(cell.trim_ascii());
    ensure!(!rest.is_empty() && rest != b"null", "the vector is missing");
    while let [b'[', inner @ .., b']'] | [b'(', inner @ .., b')'] | [b'{', inner @ .., b'}'] = rest
    {
        rest = inner.trim_ascii();
    }
    let mut has_commas = None;
    while !rest.is_empty() {
        let (value, after) = match leading(rest) {
            Some((value, after @ ([] | [b',' | b' ' | b'\n' | b'\r' | b'\t', ..]))) => {
                (value, after)
            }
            _ => unusual_item(rest)?,
        };
        values.push(value);
        rest = after.trim_ascii_start();
        let comma = rest.first() == Some(&b',');
        rest = rest[usize::from(comma)..].trim_ascii_start();
        ensure!(
            rest.is_empty() || *has_commas.get_or_insert(comma) == comma,
            "the vector {} has commas between some values only; a list cannot hold decimal commas",
            shown(cell)
        );
    }
    Ok(())
}

#[cold]
fn unusual_item(text: &[u8]) -> Result<(f32, &[u8])> {
    let end = text.iter().position(|&byte| byte == b',' || byte.is_ascii_whitespace());
    let (item, rest) = text.split_at(end.unwrap_or(text.len()));
    if item.starts_with(b"...") || item.starts_with("…".as_bytes()) {
        return Err(error!(
            "the vector holds \"...\": its values were lost when the file was written; \
             write it again from lists, with .tolist()"
        ));
    }
    // numpy 2 prints the items of a list as `np.float32(0.5)`.
    let call = item.strip_prefix(b"np.").and_then(|call| call.strip_suffix(b")"));
    let number = call.and_then(|call| call.rsplit(|&byte| byte == b'(').next());
    Ok((parse(number.unwrap_or(item))?, rest))
}
