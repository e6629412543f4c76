//! A cell of up to sixteen bytes as one integer, which can be parsed or hashed without a loop.

use bytemuck::cast;

type Word = [u8; BYTES];

const BYTES: usize = size_of::<u128>();
/// For each length, a mask of that many last bytes.
static LAST: [u128; BYTES + 1] = {
    let mut masks = [0; BYTES + 1];
    let mut length = 1;
    while length <= BYTES {
        masks[length] = u128::MAX << (8 * (BYTES - length));
        length += 1;
    }
    masks
};

/// The sixteen bytes of `text` that end with `cell`. `None` if it is too long, or is not a part of
/// `text` that has so much before its end.
#[inline(always)]
fn load<'t>(cell: &[u8], text: &'t str) -> Option<&'t Word> {
    let end = cell.as_ptr_range().end.addr().wrapping_sub(text.as_ptr().addr());
    text.as_bytes().get(..end)?.last_chunk().filter(|_| cell.len() <= BYTES)
}

/// A number that is equal only for equal cells.
#[inline(always)]
pub(super) fn key(cell: &str, text: &str) -> Option<u128> {
    let word = load(cell.as_bytes(), text).filter(|_| cell.len() < BYTES)?;
    Some(u128::from_le(cast(*word)) & LAST[cell.len()] | cell.len() as u128)
}

/// A number without a sign.
#[derive(Debug, PartialEq)]
pub(super) struct Digits {
    /// All digits as one integer, which wraps if they are too many.
    pub mantissa: u64,
    /// The number of digits before the decimal mark.
    pub integer_digits: usize,
}

impl Digits {
    /// Parses digits with at most one decimal `mark`. `text` is the batch that the cell came from.
    #[inline(always)]
    #[allow(unused_variables)]
    pub fn parse(cell: &[u8], mark: u8, text: &str) -> Option<Self> {
        #[cfg(target_arch = "x86_64")]
        if let Some(word) = load(cell, text) {
            return Self::parse_word(word, cell, mark);
        }
        Self::parse_bytes(cell, mark)
    }

    /// Moves the digits before the mark up to close its gap, and then joins neighbouring digits.
    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    #[allow(unsafe_code)]
    fn parse_word(word: &Word, cell: &[u8], mark: u8) -> Option<Self> {
        use std::arch::x86_64::*;

        // SAFETY: every x86-64 processor has SSE2.
        unsafe {
            let mut digits = _mm_sub_epi8(cast(*word), cast([b'0'; BYTES]));
            digits = _mm_and_si128(digits, cast(LAST[cell.len()]));
            // Only a byte above 9 reaches its top bit.
            let others = _mm_movemask_epi8(_mm_adds_epu8(digits, cast([128u8 - 10; BYTES])));
            let mut integer_digits = cell.len();
            if others != 0 {
                let position = others.trailing_zeros() as usize % BYTES;
                if (others & (others - 1) != 0) | (word[position] != mark) {
                    return None;
                }
                integer_digits = position + cell.len() - BYTES;
                let is_decimal = cast(LAST[BYTES - 1 - position]);
                let integer = _mm_andnot_si128(is_decimal, _mm_slli_si128::<1>(digits));
                digits = _mm_or_si128(integer, _mm_and_si128(is_decimal, digits));
            }
            let pairs = _mm_srli_epi16::<8>(_mm_mullo_epi16(digits, cast([10u16 << 8 | 1; 8])));
            let fours = _mm_madd_epi16(pairs, cast([[100u16, 1]; 4]));
            let eights = _mm_madd_epi16(_mm_packs_epi32(fours, fours), cast([[10_000u16, 1]; 4]));
            let [high, low, ..] = cast::<_, [u32; 4]>(eights);
            Some(Self { mantissa: u64::from(high) * 100_000_000 + u64::from(low), integer_digits })
        }
    }

    #[cfg_attr(target_arch = "x86_64", inline(never))]
    fn parse_bytes(cell: &[u8], mark: u8) -> Option<Self> {
        let mut mantissa = 0_u64;
        let mut integer_digits = cell.len();
        for (position, &byte) in cell.iter().enumerate() {
            match byte.wrapping_sub(b'0') {
                digit @ 0..=9 => mantissa = mantissa.wrapping_mul(10).wrapping_add(digit.into()),
                _ if byte == mark && integer_digits == cell.len() => integer_digits = position,
                _ => return None,
            }
        }
        Some(Self { mantissa, integer_digits })
    }
}

#[cfg(test)]
mod tests {
    use tabmill_base::random::{Purpose, Stream};

    use super::*;

    #[test]
    fn a_word_gives_the_digits_that_a_loop_does() {
        let random = Stream::new(3, Purpose::ValueSample);
        let symbols = Vec::from_iter("0123456789012345678999999999999..,/:é\0".chars());
        let text =
            String::from_iter((0..20_000).map(|at| symbols[random.below(at, symbols.len())]));
        let mut parsed = 0;
        for (start, length) in (0..19_000).flat_map(|start| (0..19).map(move |n| (start, n))) {
            let cell = &text.as_bytes()[start..start + length];
            let digits = Digits::parse(cell, b'.', &text);
            assert_eq!(digits, Digits::parse_bytes(cell, b'.'), "{cell:?}");
            parsed += usize::from(digits.is_some() && length == BYTES);
        }
        assert!(parsed > 100);
    }

    #[test]
    fn only_equal_cells_have_equal_keys() {
        let text = "a long enough start,ab,xab,\0ab";
        let [first, second, longer, padded] =
            [20..22, 24..26, 23..26, 27..30].map(|span| key(&text[span], text).unwrap());
        assert!(first == second && first != longer && first != padded);
        assert_eq!([key(&text[..2], text), key(&String::from("ab"), text)], [None; 2]);
    }
}
