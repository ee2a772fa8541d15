//! The numbers and strings in a batch's body. A number is LEB128 in at most 4 bytes, and a string follows its length.

use bytes::BufMut;

/// The bytes that a number takes.
#[inline]
pub fn number_bytes(number: usize) -> usize {
    (number | 1).ilog2() as usize / 7 + 1
}

/// Writes a number.
#[inline]
pub fn put_number(body: &mut impl BufMut, mut number: usize) {
    while number >= 0x80 {
        body.put_u8(number as u8 | 0x80);
        number >>= 7;
    }
    body.put_u8(number as u8);
}

/// Writes a string.
#[inline]
pub fn put_string(body: &mut impl BufMut, bytes: &[u8]) {
    put_number(body, bytes.len());
    body.put_slice(bytes);
}

/// Reads a number, unless it is cut short or too long.
#[inline]
pub fn number(rest: &mut &[u8]) -> Option<usize> {
    let mut number = 0;
    for shift in [0, 7, 14, 21] {
        let byte = *rest.split_off_first()?;
        number |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

/// Reads a string, unless it is cut short.
#[inline]
pub fn string<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = number(rest)?;
    rest.split_off(..length)
}
