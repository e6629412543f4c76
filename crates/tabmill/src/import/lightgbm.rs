//! Reads LightGBM's text format: a header, the trees, the parameters, and pandas' categories.

use std::collections::HashMap;
use std::str::FromStr;

use tabmill_base::{Error, Result};
use tabmill_learn::Objective;
use tabmill_trees::import::{Condition, SourceNode, SourceSplit, ZERO_RANGE};

use super::pandas::{self, Values};
use super::source::{Categories, Feature, MAX_OUTPUTS, Prediction, Source, damaged};
use super::{ImportOptions, json};

// The bits of a split's `decision_type`. The two above them hold its type of missing value.
const CATEGORICAL: u8 = 1;
const DEFAULT_LEFT: u8 = 2;
const MISSING_NONE: u8 = 0;
const MISSING_ZERO: u8 = 1;

/// The `key=value` lines of the header or of one tree.
#[derive(Default)]
struct Section<'a>(HashMap<&'a str, &'a str>);

impl<'a> Section<'a> {
    fn words(&self, key: &str) -> impl Iterator<Item = &'a str> + use<'a> {
        self.0.get(key).copied().unwrap_or_default().split(' ').filter(|word| !word.is_empty())
    }

    fn list<T: FromStr>(&self, key: &str) -> Result<Vec<T>> {
        let numbers = self.words(key).map(|word| word.parse().ok()).collect::<Option<_>>();
        numbers.ok_or_else(|| damaged(format_args!("{key} holds something other than its numbers")))
    }

    fn exactly<T: FromStr>(&self, key: &str, length: usize) -> Result<Vec<T>> {
        let numbers = self.list(key)?;
        match numbers.len() {
            found if found == length => Ok(numbers),
            found => Err(damaged(format_args!("the length of {key} is {found} and not {length}"))),
        }
    }

    fn count(&self, key: &str) -> Result<usize> {
        Ok(self.exactly::<u32>(key, 1)?[0] as usize)
    }
}

pub fn read(bytes: &[u8], options: &ImportOptions) -> Result<Source> {
    let text = str::from_utf8(bytes).map_err(|_| damaged("its text is not UTF-8"))?;
    let (body, footer) = text.split_once("\nend of trees").ok_or_else(ends_early)?;
    if footer.contains("\nparameters:") && !footer.contains("\nend of parameters") {
        return Err(ends_early());
    }
    let mut header = Section::default();
    let mut trees: Vec<Section<'_>> = Vec::new();
    for line in body.lines() {
        let (key, value) = line.trim_end_matches('\r').split_once('=').unwrap_or((line, ""));
        trees.extend((key == "Tree").then(Section::default));
        trees.last_mut().unwrap_or(&mut header).0.insert(key, value);
    }
    if header.0.contains_key("tree_sizes") && header.words("tree_sizes").count() != trees.len() {
        return Err(damaged("it does not have as many trees as its header lists"));
    }
    let outputs = header.count("num_tree_per_iteration")?;
    if !(1..=MAX_OUTPUTS).contains(&outputs) || !trees.len().is_multiple_of(outputs) {
        return Err(damaged("its trees do not make whole rounds"));
    }
    let mut rounds = vec![Vec::new(); trees.len() / outputs];
    for (number, tree) in trees.iter().enumerate() {
        let nodes = nodes(tree).map_err(|error| error.within(format_args!("tree {number}")))?;
        rounds[number / outputs].push(nodes);
    }

    let parameter = |name: &str| {
        let start = format!("[{name}: ");
        footer.lines().find_map(|line| line.strip_prefix(&start)?.strip_suffix(']'))
    };
    let (features, values) = features(&header, parameter("categorical_feature"))?;
    let objective = objective(&header, |name| parameter(name)?.parse().ok());
    let mut source = Source::new("LightGBM", features, objective, vec![0.0; outputs], rounds);
    source.is_average = header.0.contains_key("average_output");
    if let Some(lists) = footer.lines().find_map(|line| line.strip_prefix("pandas_categorical:")) {
        let lists: Option<_> = json::parse(&json::standardized(lists.as_bytes()))?;
        pandas::assign(&mut source, &values, lists.unwrap_or_default(), options)?;
    }
    Ok(source)
}

fn ends_early() -> Error {
    damaged("it ends early")
}

/// The features, and the values that each had in training.
fn features(header: &Section<'_>, declared: Option<&str>) -> Result<(Vec<Feature>, Vec<Values>)> {
    let width = header.count("max_feature_idx")? + 1;
    if [header.words("feature_names").count(), header.words("feature_infos").count()] != [width; 2]
    {
        return Err(damaged("it does not have a name and a range for each feature"));
    }
    let mut features = Vec::new();
    let mut values = Vec::new();
    for (name, info) in header.words("feature_names").zip(header.words("feature_infos")) {
        let is_default_name = name == format!("Column_{}", features.len());
        let name = if is_default_name { String::new() } else { name.to_owned() };
        let range = info.strip_prefix('[').and_then(|info| info.strip_suffix(']')?.split_once(':'));
        let is_categorical = range.is_none() && info != "none";
        // Missing values are listed as -1.
        let codes = info.split(':').filter_map(|code| code.parse().ok());
        let codes: Vec<u32> = codes.filter(|_| is_categorical).collect();
        values.push(match range {
            Some((min, max)) => {
                Values::Range([min, max].map(|end| end.parse().unwrap_or(f64::NAN)))
            }
            None if is_categorical => Values::Codes(codes.iter().copied().max().unwrap_or(0)),
            None => Values::Unknown,
        });
        features.push(Feature { name, is_categorical, categories: Categories::Codes(codes) });
    }
    // Only the parameters show that a feature which training left out is categorical.
    for index in declared.unwrap_or_default().split(',').filter_map(|word| word.parse().ok()) {
        if let Some(Values::Unknown) = values.get::<usize>(index) {
            features[index].is_categorical = true;
        }
    }
    Ok((features, values))
}

fn objective(
    header: &Section<'_>,
    parameter: impl Fn(&str) -> Option<f64>,
) -> (String, Prediction) {
    let words: Vec<&str> = header.words("objective").collect();
    let name = words.first().copied().unwrap_or("custom");
    if words.contains(&"sqrt") {
        return (format!("{name} with reg_sqrt"), Prediction::Unsupported);
    }
    let sigmoid = words.iter().find_map(|word| word.strip_prefix("sigmoid:")?.parse().ok());
    let prediction = match (name, sigmoid) {
        ("regression", _) => Prediction::Values(Objective::SquaredError),
        ("regression_l1", _) => Prediction::Values(Objective::AbsoluteError),
        ("huber", _) => Prediction::huber(parameter("alpha")),
        ("quantile", _) => Prediction::quantile(parameter("alpha")),
        ("fair" | "mape" | "custom", _) => Prediction::Values(Objective::Custom),
        ("poisson", _) => Prediction::log_link(1.0),
        ("gamma", _) => Prediction::log_link(2.0),
        ("tweedie", _) => Prediction::log_link(parameter("tweedie_variance_power").unwrap_or(1.5)),
        ("binary", Some(sigmoid)) => Prediction::Logistic(sigmoid),
        ("cross_entropy" | "xentropy", _) => Prediction::Logistic(1.0),
        ("multiclass", _) => Prediction::Softmax,
        ("multiclassova", Some(sigmoid)) => Prediction::OneVsAll(sigmoid),
        ("lambdarank", _) => Prediction::Ranks(Objective::Lambdamart),
        ("rank_xendcg", _) => Prediction::Ranks(Objective::Custom),
        _ => Prediction::Unsupported,
    };
    (name.to_owned(), prediction)
}

/// The splits in the file's order, and then the leaves.
fn nodes(tree: &Section<'_>) -> Result<Vec<SourceNode>> {
    if tree.words("is_linear").any(|flag| flag != "0") {
        return Err(Error::model_file(
            "linear trees are not supported. Train with linear_tree=False",
        ));
    }
    let leaves = tree.count("num_leaves")?;
    let values: Vec<f64> = tree.exactly("leaf_value", leaves)?;
    if let [value] = values[..] {
        return Ok(vec![SourceNode::Leaf { value, cover: 0.0 }]);
    }
    let splits = leaves.checked_sub(1).ok_or_else(|| damaged("it has no leaf"))?;
    let covers: Vec<f64> = tree.exactly("leaf_count", leaves)?;
    let features: Vec<usize> = tree.exactly("split_feature", splits)?;
    let gains: Vec<f64> = tree.exactly("split_gain", splits)?;
    let thresholds: Vec<f64> = tree.exactly("threshold", splits)?;
    let types: Vec<u8> = tree.exactly("decision_type", splits)?;
    let left: Vec<i32> = tree.exactly("left_child", splits)?;
    let right: Vec<i32> = tree.exactly("right_child", splits)?;
    let boundaries: Vec<usize> = tree.list("cat_boundaries")?;
    let bitsets: Vec<u32> = tree.list("cat_threshold")?;

    let position = |child: i32| match usize::try_from(child) {
        Ok(split) if split < splits => split,
        Ok(_) => usize::MAX,
        Err(_) => splits + !child as usize,
    };
    let split = |index: usize| {
        let (condition, missing_right) = match types[index] & CATEGORICAL {
            0 => numeric_condition(thresholds[index], types[index]),
            _ => {
                let ends =
                    boundaries.get(thresholds[index] as usize..).and_then(<[_]>::first_chunk);
                let bitset = ends.and_then(|&[start, end]| bitsets.get(start..end));
                let bitset = bitset.ok_or_else(|| damaged("a split lacks its categories"))?;
                (Condition::Among { levels: codes_in(bitset), go_right: false }, true)
            }
        };
        Ok(SourceNode::Split(SourceSplit {
            feature: features[index],
            condition,
            missing_right,
            children: [left[index], right[index]].map(position),
            // A gain beyond single precision is written as infinity.
            gain: Some(gains[index].min(f32::MAX.into())),
        }))
    };
    let leaves = values.into_iter().zip(covers);
    let leaves = leaves.map(|(value, cover)| Ok(SourceNode::Leaf { value, cover }));
    (0..splits).map(split).chain(leaves).collect()
}

/// The condition, and whether missing values go right.
fn numeric_condition(threshold: f64, decision_type: u8) -> (Condition, bool) {
    let [below_zero, zero] = ZERO_RANGE;
    // LightGBM compares 0 in place of any value in that range.
    let threshold = match threshold > below_zero && threshold <= zero {
        true if threshold < 0.0 => below_zero,
        true => zero,
        false => threshold,
    };
    let missing_type = (decision_type >> 2) & 3;
    let missing_right = match missing_type {
        // Without missing values in training, one is taken for 0.
        MISSING_NONE => threshold < 0.0,
        _ => decision_type & DEFAULT_LEFT == 0,
    };
    (Condition::Above { threshold, zero_is_missing: missing_type == MISSING_ZERO }, missing_right)
}

fn codes_in(bitset: &[u32]) -> Vec<u32> {
    let words = bitset.iter().zip((0..=u32::MAX).step_by(32)).filter(|(word, _)| **word != 0);
    let codes = words.flat_map(|(&word, first)| {
        (0..32).filter(move |bit| word >> bit & 1 == 1).map(move |bit| first + bit)
    });
    codes.collect()
}
