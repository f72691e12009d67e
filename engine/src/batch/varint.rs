//! Zigzag varints, as records use them.

const MAX_BYTES_32: usize = 5;
const MAX_BYTES_64: usize = 10;

#[inline]
pub(super) fn take_i32(bytes: &mut &[u8]) -> Option<i32> {
    i32::try_from(take(bytes, MAX_BYTES_32)?).ok()
}

#[inline]
pub(super) fn take_i64(bytes: &mut &[u8]) -> Option<i64> {
    take(bytes, MAX_BYTES_64)
}

#[inline]
fn take(bytes: &mut &[u8], max_bytes: usize) -> Option<i64> {
    let mut zigzag = 0u64;
    for (index, &byte) in bytes.iter().take(max_bytes).enumerate() {
        zigzag |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            *bytes = &bytes[index + 1..];
            return Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
        }
    }
    None
}

#[inline]
pub(super) fn put(out: &mut Vec<u8>, value: i64) {
    let mut rest = zigzag(value);
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

#[inline]
pub(super) fn size(value: i64) -> usize {
    (zigzag(value) | 1).ilog2() as usize / 7 + 1
}

#[inline]
fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}
