//! Small made-up trainings that between them use every option, for tests and trials.

use tabmill_base::random::{Purpose, Stream};
use tabmill_learn::Truth;

use crate::bits::{Packed, is_set};
use crate::design::{Aim, Design, Tuning};
use crate::patches::{Image, Patches};
use crate::training::course::Course;

pub struct Specimen {
    pub design: Design,
    pub tuning: Tuning,
    pub rows: Packed,
    truth: Truth,
}

pub const PLAIN: Design = Design {
    aim: Aim::Classes,
    voters: 3,
    per_pool: 18,
    is_coalesced: false,
    tolerance: 1,
    row_bits: 300,
    patches: None,
};
pub const SEQUENTIAL: Tuning = Tuning {
    margin: 8,
    specificity: 3.0,
    top: 255,
    is_weighted: true,
    full_at: u32::MAX,
    batch: 1,
    clause_dropout: 0.0,
    literal_dropout: 0.0,
};
const EVERY_OPTION: Tuning = Tuning {
    top: 132,
    full_at: 9,
    batch: 3,
    clause_dropout: 0.2,
    literal_dropout: 0.2,
    ..SEQUENTIAL
};

fn convolving(sides: [usize; 3], patch: [usize; 3], planes: usize) -> Design {
    let image = Image { axes: 3, sides, channels: planes };
    let patches = Some(Patches::new(image, patch, planes));
    Design { row_bits: image.pixels() * planes, patches, per_pool: 10, ..PLAIN }
}

impl Specimen {
    pub fn new(design: Design, tuning: Tuning, count: usize) -> Self {
        let row_words = design.row_bits.div_ceil(32);
        let draws = Stream::new(0, Purpose::Probes);
        let word = |at: u64| (draws.bits(2 * at) & draws.bits(2 * at + 1)) as u32;
        let rows = Packed { row_words, words: (0..(count * row_words) as u64).map(word).collect() };
        let column = |output: usize| -> Vec<f64> {
            let bit = |row: usize, bit: usize| f64::from(is_set(rows.row(row), output + bit));
            let target = |row| {
                if design.aim == Aim::Labels { bit(row, 0) } else { bit(row, 0) + bit(row, 1) }
            };
            (0..count).map(target).collect()
        };
        let outputs = if design.aim == Aim::Classes { 1 } else { design.voters };
        let truth = Truth {
            targets: column(0),
            further: (1..outputs).map(column).collect(),
            ..Truth::default()
        };
        Self { design, tuning, rows, truth }
    }

    /// Few enough for a GPU's self-test.
    pub fn few(rows: usize) -> Vec<Self> {
        let image =
            Design { tolerance: 3, is_coalesced: true, ..convolving([2, 4, 6], [2, 2, 3], 2) };
        vec![Self::new(PLAIN, SEQUENTIAL, rows), Self::new(image, EVERY_OPTION, rows)]
    }

    #[cfg(test)]
    pub fn all(rows: usize) -> Vec<Self> {
        let flat = |row_bits| Design { row_bits, ..PLAIN };
        let designs = [
            Design { aim: Aim::Values, ..flat(12) },
            Design { aim: Aim::Values, is_coalesced: true, ..flat(64) },
            Design { aim: Aim::Labels, is_coalesced: true, ..flat(90) },
            Design { is_coalesced: true, ..flat(128) },
            Design { aim: Aim::Labels, ..flat(150) },
            Design { tolerance: 7, ..flat(190) },
            flat(200),
            flat(530),
            convolving([1, 1, 50], [1, 1, 36], 1),
            convolving([1, 7, 9], [1, 3, 2], 3),
            Design { per_pool: 2, ..convolving([1, 16, 42], [1, 2, 3], 1) },
            Design { per_pool: 2, tolerance: 4, ..convolving([1, 16, 42], [1, 2, 3], 1) },
        ];
        let mut all = Self::few(rows);
        all.push(Self::new(PLAIN, Tuning { is_weighted: false, ..SEQUENTIAL }, rows));
        for design in designs {
            all.extend([SEQUENTIAL, EVERY_OPTION].map(|own| Self::new(design.clone(), own, rows)));
        }
        all
    }

    pub fn members(&self) -> Vec<u32> {
        (0..self.rows.rows() as u32).collect()
    }

    pub fn course(&self) -> Course<'_> {
        let Self { design, tuning, rows, truth } = self;
        Course {
            design,
            tuning,
            rows,
            truth,
            class_weights: &[],
            ranges: &[[0.0, 2.0]; 3],
            seed: 0,
        }
    }
}
