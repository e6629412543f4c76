//! Choosing the tests, from the parameters and a sample of the training rows.

use tabmill_base::random::{Purpose, Stream};
use tabmill_base::text::{count, quoted};
use tabmill_base::{Context, Error, Result};
use tabmill_table::{ColumnSchema, Features, Role, Rows, Schema};

use super::{Bit, Encoding, Test, cuts, words};
use crate::parameters::{Parameters, Sides};
use crate::patches::Image;

pub const SAMPLE_ROWS: usize = 1 << 13;
const SAMPLE_PIXELS: usize = 1 << 20;
const SAMPLE_TEXTS: usize = 1 << 16;
const MOST_LEVELS: usize = 255;
pub const MOST_DIGITS: u32 = 32;
/// By default a pixel must exceed its surroundings by this share of the pixels' range, so that a flat
/// area is not taken for a pattern.
const ADAPTIVE_MARGIN: f64 = 0.01;

/// What one feature, or one channel of an image, becomes.
#[derive(Default)]
pub struct Chosen {
    tests: Vec<Test>,
    fill: Option<f64>,
    words: Vec<String>,
}

/// One row from each of at most `size` equal stretches.
pub fn sample(features: &Features<'_>, size: usize) -> Vec<usize> {
    let draws = Stream::new(0, Purpose::ValueSample);
    let all = features.len();
    let size = size.clamp(1, all);
    let within = |at: usize| {
        let [start, end] = [at, at + 1].map(|own| own * all / size);
        features.rows().at(start + draws.bits(at as u64) as usize % (end - start))
    };
    (0..size).map(within).collect()
}

fn read(features: &Features<'_>, feature: usize, rows: &[usize]) -> Vec<f64> {
    let mut values = vec![0.0; rows.len()];
    features.read(feature, &Rows::List(rows), &mut values);
    values
}

/// The sampled numbers of a column, and its extremes, which the sample may miss.
pub fn numbers(
    features: &Features<'_>,
    (feature, column): (usize, &ColumnSchema),
    rows: &[usize],
) -> Vec<f64> {
    let mut values = read(features, feature, rows);
    values.retain(|value| !value.is_nan());
    for end in column.summary.iter().flat_map(|own| [own.min, own.max]).flatten() {
        if !values.contains(&end) {
            values.push(end);
        }
    }
    values
}

impl Encoding {
    pub fn choose(
        given: &Parameters,
        schema: &Schema,
        features: &Features<'_>,
        context: &Context<'_>,
    ) -> Result<Self> {
        if features.binned().is_some() {
            return Err(Error::parameter(
                "tsetlin needs the values, and this table has only bins. Give the table itself",
            ));
        }
        let columns: Vec<(usize, &ColumnSchema)> = schema.features().enumerate().collect();
        let image = image(given, &columns)?;
        let window = given.window;
        let mut own =
            Self { bits: vec![], fills: vec![], words: vec![], image, window, by_feature: vec![] };
        if let Some(image) = image {
            let rows = sample(features, SAMPLE_PIXELS / columns.len());
            for channel in 0..image.channels {
                let pixels = || columns[channel..].iter().step_by(image.channels);
                let values =
                    pixels().flat_map(|&column| numbers(features, column, &rows)).collect();
                let Chosen { tests, fill, .. } =
                    of_numbers(given, columns[channel].1, values, true)?;
                own.fills.push(fill.unwrap_or(0.0));
                own.bits.extend(
                    tests
                        .into_iter()
                        .flat_map(|test| pixels().map(move |own| Bit { feature: own.0, test })),
                );
            }
            own.fills = own.fills.repeat(image.pixels());
            return Ok(own.indexed());
        }
        let rows = sample(features, SAMPLE_ROWS);
        let all = context.map(&columns, |&(feature, column), _| {
            of_column(given, features, feature, column, &rows)
        })?;
        for (&(feature, column), chosen) in columns.iter().zip(all) {
            let fill = own.append(feature, column, chosen?);
            own.fills.push(fill);
        }
        Ok(own.indexed())
    }

    /// Appends the bits of one feature, and returns the value that replaces its missing values.
    pub(super) fn append(&mut self, feature: usize, column: &ColumnSchema, chosen: Chosen) -> f64 {
        let Chosen { mut tests, mut fill, words } = chosen;
        tests.extend((self.words.len()..).take(words.len()).map(Test::Word));
        if column.has_gaps() && !column.was_empty() && column.role != Role::Text {
            tests.push(Test::Missing);
            fill = None;
        }
        self.bits.extend(tests.into_iter().map(|test| Bit { feature, test }));
        self.words.extend(words);
        fill.unwrap_or(f64::NAN)
    }
}

/// Chooses the tests of one column that is not part of an image, from a sample of `rows`.
pub fn of_column(
    given: &Parameters,
    features: &Features<'_>,
    feature: usize,
    column: &ColumnSchema,
    rows: &[usize],
) -> Result<Chosen> {
    match column.role {
        Role::Categorical => Ok(of_levels(column)),
        Role::Text => {
            let values = read(features, feature, &sample(features, SAMPLE_TEXTS));
            let texts = values.iter().filter_map(|&value| features.text(feature, value));
            Ok(Chosen { words: words::commonest(texts, given.max_words), ..Chosen::default() })
        }
        _ => of_numbers(given, column, numbers(features, (feature, column), rows), false),
    }
}

/// The default of `n_bits`.
pub fn default_bits(are_pixels: bool) -> usize {
    if are_pixels { 4 } else { 32 }
}

/// The patch says how many axes are in space; otherwise a third is the channels.
fn image(given: &Parameters, columns: &[(usize, &ColumnSchema)]) -> Result<Option<Image>> {
    let refuse = |message: String| Err(Error::parameter(message));
    let shape = match &given.input_shape {
        Some(shape) => shape.along(1),
        None if given.patch.is_some() || given.encoder == "adaptive" => vec![columns.len()],
        None => return Ok(None),
    };
    let axes = match &given.patch {
        Some(Sides::Each(patch)) => patch.len(),
        _ => shape.len() - usize::from(shape.len() > 2),
    };
    if axes > 3 || !(axes..=axes + 1).contains(&shape.len()) {
        return refuse(format!(
            "tsetlin.patch has {axes} sizes, and a row has the shape {shape:?}. Give a size for each of up \
             to three axes but not for the channels, and the shape of an image as input_shape"
        ));
    }
    if shape.iter().try_fold(1_usize, |all, &side| all.checked_mul(side)) != Some(columns.len()) {
        let found = count(columns.len(), "feature");
        return refuse(format!(
            "tsetlin.input_shape is {shape:?}, but a row has {found}. Correct it, or drop the columns that are not pixels"
        ));
    }
    if let Some((_, column)) = columns.iter().find(|own| own.1.role != Role::Numeric) {
        let name = quoted(&column.name);
        let role = column.role;
        return refuse(format!(
            "an image holds only numbers, but column {name} is {role}. Drop it, or leave patch and input_shape out"
        ));
    }
    let mut sides = [1; 3];
    sides[3 - axes..].copy_from_slice(&shape[..axes]);
    Ok(Some(Image { axes, sides, channels: shape.get(axes).copied().unwrap_or(1) }))
}

fn of_levels(column: &ColumnSchema) -> Chosen {
    let counts = column.summary.as_ref().map_or(&[][..], |own| &own.counts);
    let mut levels: Vec<usize> = (0..column.levels.len()).collect();
    levels.sort_by_key(|&level| std::cmp::Reverse(counts.get(level)));
    levels.truncate(MOST_LEVELS);
    levels.sort_unstable();
    Chosen {
        tests: levels.into_iter().map(|level| Test::Equals(level as f64)).collect(),
        ..Chosen::default()
    }
}

fn of_numbers(
    given: &Parameters,
    column: &ColumnSchema,
    mut values: Vec<f64>,
    are_pixels: bool,
) -> Result<Chosen> {
    let chosen = |tests, fill| Ok(Chosen { tests, fill: Some(fill), words: Vec::new() });
    if values.is_empty() {
        return Ok(Chosen::default());
    }
    let is_adaptive = given.encoder == "adaptive";
    let are_dates = column.role == Role::Datetime;
    if !is_adaptive && !are_dates && values.iter().all(|&own| own == 0.0 || own == 1.0) {
        return chosen(
            vec![Test::Flag],
            f64::from(2.0 * values.iter().sum::<f64>() > values.len() as f64),
        );
    }
    values.iter_mut().for_each(|own| *own += 0.0);
    values.sort_unstable_by(f64::total_cmp);
    let least = values[0];
    let greatest = values[values.len() - 1];
    let most = given.n_bits.unwrap_or(default_bits(are_pixels));
    let above = |most| cuts::even(&values, most, are_dates).into_iter().map(Test::Above).collect();
    let tests = match (&*given.encoder, given.threshold.filter(|_| !are_dates)) {
        ("adaptive", margin) => {
            let usual = Some(ADAPTIVE_MARGIN * (greatest - least)).filter(|own| own.is_finite());
            vec![Test::Brighter(margin.or(usual).unwrap_or(0.0))]
        }
        (_, Some(threshold)) => vec![Test::Above(threshold)],
        ("threshold", None) => above(1),
        ("one_hot", _) if values.chunk_by(|a, b| a == b).count() <= most => {
            values.chunk_by(|a, b| a == b).map(|run| Test::Equals(run[0])).collect()
        }
        ("one_hot", _) => {
            let cuts = cuts::even(&values, most.max(2) - 1, are_dates);
            let ends = [&[f64::NEG_INFINITY][..], &cuts, &[f64::INFINITY]].concat();
            ends.windows(2).map(|pair| Test::Within(pair[0], pair[1])).collect()
        }
        ("bit_planes", _) if !are_dates => {
            let range = 0.0..(1_u64 << MOST_DIGITS) as f64;
            if let Some(stray) =
                values.iter().find(|own| own.fract() != 0.0 || !range.contains(own))
            {
                let place = if are_pixels {
                    "the images have".into()
                } else {
                    format!("column {} has", quoted(&column.name))
                };
                return Err(Error::data(format!(
                    "bit_planes takes whole numbers from 0 to 4,294,967,295, but {place} {stray}. Choose another encoder"
                )));
            }
            let digits = (greatest as u64).ilog2() + 1;
            (0..digits).map(|digit| Test::Digit { digit, digits }).collect()
        }
        _ => above(most),
    };
    chosen(tests, values[values.len() / 2])
}
