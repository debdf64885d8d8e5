//! The one shape of number that fills embedding files, such as `-0.0123456`, read without branches.
//!
//! A general parser spends its time mispredicting the signs and lengths of random weights.

const BYTES: u128 = u128::MAX / 255;

/// The nearest f32 and the length of its text. None for other shapes, and near the end of `text`.
#[inline(always)]
pub fn leading(text: &[u8]) -> Option<(f32, usize)> {
    let text: &[u8; 19] = text.first_chunk()?;
    let sign = usize::from(text[0] == b'-');
    let whole = text[sign].wrapping_sub(b'0');
    let digits = u128::from_le_bytes(*text[sign + 2..].first_chunk()?) ^ (BYTES * 0x30);
    let others = (digits.wrapping_add(BYTES * 0x76) | digits) & (BYTES * 0x80);
    let count = others.trailing_zeros() as usize / 8;
    let length = sign + 2 + count;
    if whole > 9 || text[sign + 1] != b'.' || count == 16 || text[length] | 0x20 == b'e' {
        return None;
    }
    let digits = digits & ((1 << (8 * count)) - 1);
    let high = u64::from(whole) * 100_000_000 + eight_digits(digits as u64);
    let value = (high * 100_000_000 + eight_digits((digits >> 64) as u64)) as i64 as f64 * 1e-16;
    // `value` is within three units in the last place, which matters only halfway between two f32.
    let dropped_bits = value.to_bits() & ((1 << 29) - 1);
    let bits = (value as f32).to_bits() | (sign as u32) << 31;
    (dropped_bits.abs_diff(1 << 28) > 8).then_some((f32::from_bits(bits), length))
}

/// The number whose digits are these bytes, lowest byte first.
#[inline(always)]
fn eight_digits(digits: u64) -> u64 {
    let pairs = (digits.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
    fours.wrapping_mul(10_000 << 32 | 1) >> 32
}

#[cfg(test)]
mod tests {
    use super::leading;

    #[test]
    fn agrees_with_the_standard_library_even_halfway_between_floats() {
        let mut read = 0;
        for step in 0..200_000u32 {
            // From 0.0001 to 8, and the point halfway to the next float.
            let value = f32::from_bits(0x38d1_b717 + step * 687);
            let halfway = (f64::from(value) + f64::from(value.next_up())) / 2.0;
            let places = step as usize % 15 + 1;
            for number in
                [format!("{value}"), format!("-{halfway:.places$}"), format!("{halfway:.15}")]
            {
                let Some((found, length)) = leading(format!("{number},{:>20}", 1).as_bytes())
                else {
                    continue;
                };
                assert_eq!(
                    (found.to_bits(), length),
                    (number.parse::<f32>().unwrap().to_bits(), number.len()),
                    "{number}"
                );
                read += 1;
            }
        }
        assert!(read > 400_000, "{read}");
    }

    #[test]
    fn leaves_other_shapes_alone() {
        for number in
            ["1.5e3", "1.5E3", "12.5", "+1.5", ".5", "-", "1", "a.5", "0.1234567890123456"]
        {
            assert_eq!(leading(format!("{number:<30}").as_bytes()), None, "{number}");
        }
    }
}
