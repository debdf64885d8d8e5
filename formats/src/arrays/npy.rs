//! numpy's `.npy`.

use std::io::{self, Read};
use std::sync::Arc;

use npyz::{DType, Endianness, NpyHeader, Order, TypeChar};
use shardvec_protocol::MAX_KEY_BYTES;

use super::Array;
use super::element::{Element, Number};
use crate::ReadOptions;
use crate::block::{Contents, KeyOrigin};
use crate::error::{Result, Within, bail, ensure};
use crate::source::{Source, Stream, read_up_to};

pub const MAGIC: &[u8] = b"\x93NUMPY";

/// numpy's own limit.
const MAX_HEADER_BYTES: usize = 10_000;

/// Where an export puts the keys of `path`, and an import looks for them.
pub fn keys_path(path: &str) -> String {
    format!("{}.keys.npy", path.strip_suffix(".npy").unwrap_or(path))
}

pub fn read(file: &Source, options: &ReadOptions) -> Result<Contents> {
    let mut contents = array_in(file)?.into_vectors(options.dim)?;
    if options.wants_own_keys()
        && let Some(keys) = Source::if_present(&keys_path(&file.name))?
    {
        let apart = array_in(&keys).and_then(Array::into_keys).within(&keys.name)?;
        contents.keys = KeyOrigin::Apart(Box::new(apart));
    }
    Ok(contents)
}

pub fn array_in(file: &Source) -> Result<Array> {
    let source = file.clone();
    let array = array(file.name.clone(), move || source.stream())?;
    ensure!(
        array.element.number != Number::Other,
        "the array holds Python objects, records or some other type that is not read; \
         save it after .astype(\"float32\") for vectors or .astype(str) for keys"
    );
    Ok(array)
}

/// The array in a stream that `open` starts afresh each time.
pub fn array(
    place: Arc<str>,
    open: impl Fn() -> io::Result<Stream> + Send + Sync + 'static,
) -> Result<Array> {
    let header = header_bytes(&mut open()?)?;
    let length = header.len();
    let open = Arc::new(move || {
        let mut stream = open()?;
        stream.read_exact(&mut vec![0; length])?;
        Ok(stream)
    });
    // Only records nest, and deep nesting would take the header's parser very long.
    if header[10..].iter().filter(|byte| b"([{".contains(byte)).count() > 2 {
        let element = Element::little_endian(Number::Other, 0);
        return Ok(Array { place, element, shape: Vec::new(), column_major: false, open });
    }
    check_size(&header)?;
    let header = NpyHeader::from_reader(&header[..]).within("the .npy header is damaged")?;
    let (shape, column_major) = (header.shape().to_vec(), header.order() == Order::Fortran);
    Ok(Array { place, element: element(&header.dtype()), shape, column_major, open })
}

fn header_bytes(stream: &mut Stream) -> Result<Vec<u8>> {
    let mut header = read_up_to(stream, 12)?;
    let length = match header.strip_prefix(MAGIC) {
        Some(&[1, _, low, high, _, _]) => 10 + usize::from(u16::from_le_bytes([low, high])),
        Some(&[_, _, a, b, c, d]) => 12 + u32::from_le_bytes([a, b, c, d]) as usize,
        _ => bail!("this does not start as a .npy file does"),
    };
    ensure!(
        length <= MAX_HEADER_BYTES,
        "the header claims to take {length} bytes; the limit is {MAX_HEADER_BYTES}"
    );
    header.extend(read_up_to(stream, length.saturating_sub(12))?);
    Ok(header)
}

/// npyz multiplies the shape out unchecked.
fn check_size(header: &[u8]) -> Result<()> {
    let text = String::from_utf8_lossy(&header[10..]);
    let shape = text.split(['(', ')']).nth(1).unwrap_or_default();
    let mut sizes = shape.split(',').filter_map(|size| size.trim().parse::<u64>().ok());
    let count = sizes.try_fold(1u64, |count, size| count.checked_mul(size.max(1)));
    ensure!(count.is_some(), "the header claims the shape ({shape}), which no file can hold");
    Ok(())
}

fn element(dtype: &DType) -> Element {
    let DType::Plain(plain) = dtype else { return Element::little_endian(Number::Other, 0) };
    let size = plain.num_bytes().unwrap_or(0);
    // Wider strings than a key can be are padding, up to a point.
    let is_key_sized = (1..=64 * MAX_KEY_BYTES).contains(&size);
    let number = match plain.type_char() {
        TypeChar::Float if size <= 8 => Number::Float,
        TypeChar::Int => Number::Signed,
        TypeChar::Uint => Number::Unsigned,
        TypeChar::ByteStr if is_key_sized => Number::Bytes,
        TypeChar::UnicodeStr if is_key_sized => Number::Unicode,
        _ => Number::Other,
    };
    Element { number, size, big_endian: plain.endianness() == Endianness::Big }
}
