//! Saving and loading an encoding. docs/deployment/model-file.md describes the arrays.

use tabmill_base::{Error, Result};
use tabmill_learn::{Stored, Tensor};
use tabmill_table::{Role, Schema};

use super::choose::MAX_DIGITS;
use super::{Bit, Encoding, Test};
use crate::patches::Image;

impl Test {
    fn to_stored(self) -> (u8, [f64; 2]) {
        match self {
            Self::Above(cut) => (0, [cut, 0.0]),
            Self::Flag => (1, [0.0; 2]),
            Self::Equals(value) => (2, [value, 0.0]),
            Self::Within(low, high) => (3, [low, high]),
            Self::Missing => (4, [0.0; 2]),
            Self::Digit { digit, digits } => (5, [digit, digits].map(f64::from)),
            Self::Brighter(margin) => (6, [margin, 0.0]),
            Self::Word(word) => (7, [word as f64, 0.0]),
        }
    }

    fn from_stored(kind: u8, first: f64, second: f64) -> Option<Self> {
        let digit = first as u32;
        let digits = second as u32;
        Some(match kind {
            0 => Self::Above(first),
            1 => Self::Flag,
            2 => Self::Equals(first),
            3 => Self::Within(first, second),
            4 => Self::Missing,
            5 if digit < digits && digits <= MAX_DIGITS => Self::Digit { digit, digits },
            6 => Self::Brighter(first),
            7 => Self::Word(first as usize),
            _ => return None,
        })
    }
}

impl Encoding {
    pub fn store(&self) -> Stored {
        let tests = || self.bits.iter().map(|bit| bit.test.to_stored());
        let image = self.image.iter().flat_map(|image| {
            [image.axes, image.channels, self.window]
                .into_iter()
                .chain(image.sides)
                .map(|size| size as u32)
        });
        Stored::from([
            ("bit_features", Tensor::U32(self.bits.iter().map(|bit| bit.feature as u32).collect())),
            ("bit_tests", Tensor::U8(tests().map(|(kind, _)| kind).collect())),
            ("bit_numbers", Tensor::F64(tests().flat_map(|(_, numbers)| numbers).collect())),
            ("fills", Tensor::F64(self.fill_values.clone())),
            ("words", Tensor::U8(self.words.join(" ").into_bytes())),
            ("image", Tensor::U32(image.collect())),
        ])
    }

    pub fn load(stored: &Stored, schema: &Schema) -> Result<Self> {
        let corrupt = || Error::model_file("its encoder does not suit its columns");
        let features = stored.u32s("bit_features")?;
        let kinds = stored.bytes("bit_tests")?;
        let numbers = stored.f64s("bit_numbers")?;
        let columns = schema.features().collect::<Vec<_>>();
        let text = str::from_utf8(stored.bytes("words")?).map_err(|_| corrupt())?;
        let words: Vec<String> = text.split_terminator(' ').map(String::from).collect();
        let bit = |((&feature, &kind), &numbers): ((&u32, &u8), &[f64; 2])| {
            let column = columns.get(feature as usize)?;
            let test = Test::from_stored(kind, numbers[0], numbers[1])?;
            let suits = match (column.role, test) {
                (Role::Text, Test::Word(word)) => word < words.len(),
                (Role::Categorical, Test::Equals(level)) => (level as usize) < column.levels.len(),
                (Role::Text, _) | (_, Test::Word(_)) => false,
                (role, test) => role != Role::Categorical || test == Test::Missing,
            };
            suits.then_some(Bit { feature: feature as usize, test })
        };
        let bits = features.iter().zip(kinds).zip(numbers.as_chunks().0).map(bit);
        let bits: Vec<Bit> = bits.collect::<Option<_>>().ok_or_else(corrupt)?;
        let (image, window) =
            match stored.u32s("image")?.iter().map(|&size| size as usize).collect::<Vec<_>>()[..] {
                [] => (None, 3),
                [axes @ 1..=3, channels, window, depth, height, width] => {
                    (Some(Image { axes, channels, sides: [depth, height, width] }), window)
                }
                _ => return Err(corrupt()),
            };
        let has_whole_planes = |image: Image| {
            let is_plane = |plane: &[Bit]| {
                plane.len() == image.pixels()
                    && plane
                        .iter()
                        .enumerate()
                        .all(|(pixel, bit)| bit.feature / image.channels == pixel)
            };
            image.sides.iter().try_fold(image.channels, |product, &side| product.checked_mul(side))
                == Some(columns.len())
                && bits.chunks(image.pixels()).all(is_plane)
        };
        let fill_values = stored.f64s("fills")?.to_vec();
        if fill_values.len() != columns.len()
            || bits.len() != features.len()
            || !image.is_none_or(has_whole_planes)
        {
            return Err(corrupt());
        }
        Ok(Self { bits, fill_values, words, image, window, by_feature: Vec::new() }.indexed())
    }
}
