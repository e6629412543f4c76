//! Split rules, which say which bins of a column go to the right child.

use tabmill_base::Simd;

/// A set of bins, one bit each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct BinSet(pub [u8; 32]);

impl BinSet {
    #[inline(always)]
    pub fn contains(&self, bin: u8) -> bool {
        (self.0[usize::from(bin / 8)] >> (bin % 8)) & 1 == 1
    }

    /// Maps each of 32 bins to 255 if it is in the set, and to 0 if not.
    #[inline(always)]
    #[allow(unused_variables)]
    pub fn right_mask(&self, bins: [u8; 32], simd: Simd) -> [u8; 32] {
        #[cfg(target_arch = "x86_64")]
        if let Some(level) = simd.avx2() {
            return self.right_mask_avx2(bins, level);
        }
        bins.map(|bin| u8::from(self.contains(bin)).wrapping_neg())
    }

    /// Byte shuffles pick each bin's byte of the set, and then its bit.
    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    fn right_mask_avx2(&self, bins: [u8; 32], level: pulp::x86::V3) -> [u8; 32] {
        use bytemuck::cast;
        let avx2 = level.avx2;
        let bins = cast(bins);
        let [low, high]: [[u8; 16]; 2] = cast(self.0);
        let byte_index = avx2._mm256_and_si256(avx2._mm256_srli_epi16::<3>(bins), cast([15u8; 32]));
        let low = avx2._mm256_shuffle_epi8(cast([low; 2]), byte_index);
        let high = avx2._mm256_shuffle_epi8(cast([high; 2]), byte_index);
        let byte = avx2._mm256_blendv_epi8(low, high, bins);
        let bits = cast([[1u8, 2, 4, 8, 16, 32, 64, 128]; 4]);
        let bit = avx2._mm256_shuffle_epi8(bits, avx2._mm256_and_si256(bins, cast([7u8; 32])));
        cast(avx2._mm256_cmpeq_epi8(avx2._mm256_and_si256(byte, bit), bit))
    }

    /// A bit for each of 64 bins, which says whether it is in the set.
    #[inline(always)]
    pub fn right_bits(&self, bins: &[u8; 64], simd: Simd) -> u64 {
        #[cfg(target_arch = "x86_64")]
        if let Some(level) = simd.avx512() {
            return self.right_bits_avx512(bins, level);
        }
        let [low, high] = bytemuck::cast(*bins);
        to_bits(bytemuck::cast([self.right_mask(low, simd), self.right_mask(high, simd)]), simd)
    }

    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    fn right_bits_avx512(&self, bins: &[u8; 64], level: pulp::x86::V4) -> u64 {
        use bytemuck::cast;
        let bins = cast(*bins);
        let pulp::x86::V4 { avx512f, avx512bw, .. } = level;
        let [low, high]: [[u8; 16]; 2] = cast(self.0);
        let byte_index =
            avx512f._mm512_and_si512(avx512bw._mm512_srli_epi16::<3>(bins), cast([15u8; 64]));
        let low = avx512bw._mm512_shuffle_epi8(cast([low; 4]), byte_index);
        let is_high = avx512bw._mm512_movepi8_mask(bins);
        let byte = avx512bw._mm512_mask_shuffle_epi8(low, is_high, cast([high; 4]), byte_index);
        let bits = cast([[1u8, 2, 4, 8, 16, 32, 64, 128]; 8]);
        let bit =
            avx512bw._mm512_shuffle_epi8(bits, avx512f._mm512_and_si512(bins, cast([7u8; 64])));
        avx512bw._mm512_test_epi8_mask(byte, bit)
    }
}

/// A bit for each of `sides`, which are 0 or 255.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
fn to_bits(sides: [u8; 64], simd: Simd) -> u64 {
    #[cfg(target_arch = "x86_64")]
    if let Some(level) = simd.avx2() {
        let [low, high] = bytemuck::cast::<_, [_; 2]>(sides);
        let low = level.avx2._mm256_movemask_epi8(low) as u32;
        return u64::from(low) | (level.avx2._mm256_movemask_epi8(high) as u64) << 32;
    }
    let mut bytes = [0; 8];
    for (byte, &eight) in bytes.iter_mut().zip(sides.as_chunks().0) {
        // Each side keeps a different bit, and the product adds them up in the top byte.
        let bits = u64::from_le_bytes(eight) & 0x8040_2010_0804_0201;
        *byte = (bits.wrapping_mul(0x0101_0101_0101_0101) >> 56) as u8;
    }
    u64::from_le_bytes(bytes)
}

impl FromIterator<u8> for BinSet {
    fn from_iter<I: IntoIterator<Item = u8>>(bins: I) -> Self {
        let mut set = Self::default();
        bins.into_iter().for_each(|bin| set.0[usize::from(bin / 8)] |= 1 << (bin % 8));
        set
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SplitRule {
    /// Bins above `bin` go right, as do missing values if `missing_right`. If that is set, `bin` is
    /// not 0.
    Above { bin: u8, missing_right: bool },
    /// The bins in the set go right.
    Among(BinSet),
}

impl SplitRule {
    /// Maps each of 32 bins to 255 if it goes right, and to 0 if not.
    #[inline(always)]
    pub fn right_mask(&self, bins: [u8; 32], simd: Simd) -> [u8; 32] {
        match *self {
            Self::Above { bin, missing_right } => {
                let threshold = Threshold::new(bin, missing_right);
                let mut sides = bins;
                sides
                    .iter_mut()
                    .for_each(|bin| *bin = u8::from(threshold.goes_right(*bin)).wrapping_neg());
                sides
            }
            Self::Among(set) => set.right_mask(bins, simd),
        }
    }

    /// The bins that go right.
    pub fn to_set(self) -> BinSet {
        match self {
            Self::Above { bin, missing_right } => BinSet(std::array::from_fn(|byte| {
                let below = (usize::from(bin) + 1).saturating_sub(8 * byte).min(8);
                (0xff_u16 << below) as u8 | u8::from(missing_right && byte == 0)
            })),
            Self::Among(set) => set,
        }
    }

    /// The reference implementation for every kernel that applies a rule.
    #[cfg(test)]
    pub fn goes_right(&self, value: u8) -> bool {
        match *self {
            Self::Above { missing_right, .. } if value == tabmill_table::bins::MISSING_BIN => {
                missing_right
            }
            Self::Above { bin, .. } => value > bin,
            Self::Among(set) => set.contains(value),
        }
    }
}

/// [`SplitRule::Above`] as one comparison: subtracting 1 wraps the missing bin round to the top.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Threshold {
    shift: u8,
    limit: u8,
}

impl Threshold {
    #[inline(always)]
    pub fn new(bin: u8, missing_right: bool) -> Self {
        Self { shift: missing_right.into(), limit: bin - u8::from(missing_right) }
    }

    #[inline(always)]
    pub fn goes_right(self, value: u8) -> bool {
        value.wrapping_sub(self.shift) > self.limit
    }

    /// A bit for each of 64 bins, which says whether it goes right.
    #[inline(always)]
    pub fn right_bits(self, bins: &[u8; 64], simd: Simd) -> u64 {
        #[cfg(target_arch = "x86_64")]
        if let Some(level) = simd.avx512() {
            use bytemuck::cast;
            let shifted = level.avx512bw._mm512_sub_epi8(cast(*bins), cast([self.shift; 64]));
            return level.avx512bw._mm512_cmpgt_epu8_mask(shifted, cast([self.limit; 64]));
        }
        let mut sides = *bins;
        for side in &mut sides {
            *side = u8::from(self.goes_right(*side)).wrapping_neg();
        }
        to_bits(sides, simd)
    }
}
