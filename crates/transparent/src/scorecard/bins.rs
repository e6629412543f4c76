//! Monotone coarse classing: merging a feature's fine bins, and their weights of evidence.

use tabmill_base::math::ln;
use tabmill_learn::{FitInput, LabelledData};
use tabmill_table::ColumnSchema;

use super::Parameters;
use crate::constraints::sign;
use crate::term_model::{Axis, Term, weighted_value_counts};

const FINE_BINS: usize = 64;
const FINE_LEVELS: usize = 1000;
/// Rarer levels are pooled, because their event rates are too noisy to sort them by.
const MIN_LEVEL_ROWS: f64 = 10.0;
/// Each bin's event rate is smoothed towards the overall rate with this many pseudo-rows.
const PRIOR_ROWS: f64 = 4.0;
/// The log-likelihood that an edge must gain to be kept. Pure noise gains a half on average.
const MIN_GAIN: f64 = 0.5;
/// A column's last edge stays with this gain, however small its bins. Else a rare flag would be lost.
const DECISIVE_GAIN: f64 = 8.0;

/// A feature's binned weights of evidence.
pub struct Evidence {
    pub term: Term,
    pub information_value: f64,
}

/// A set of fine bins that are merged into one.
#[derive(Clone, Default)]
struct CoarseBin {
    fine_bins: Vec<usize>,
    /// The rows of the negative and the positive class, counted with weights of mean 1.
    classes: [f64; 2],
}

impl CoarseBin {
    fn rows(&self) -> f64 {
        self.classes[0] + self.classes[1]
    }

    fn merged_with(&self, other: &Self) -> Self {
        Self {
            fine_bins: [&self.fine_bins[..], &other.fine_bins].concat(),
            classes: [0, 1].map(|class| self.classes[class] + other.classes[class]),
        }
    }

    fn log_likelihood(&self) -> f64 {
        self.classes
            .iter()
            .filter(|&&weight| weight > 0.0)
            .map(|weight| weight * ln(weight / self.rows()))
            .sum()
    }

    /// The weight of evidence: the bin's log odds minus those of the `total`.
    fn weight_of_evidence(&self, total: &Self) -> f64 {
        let [negative, positive] = [0, 1].map(|class| {
            self.classes[class] / total.classes[class].max(f64::MIN_POSITIVE)
                + PRIOR_ROWS / total.rows()
        });
        ln(positive / negative)
    }
}

impl Parameters {
    /// Merges neighbours until the weight of evidence is monotone in the direction of `sign`, and
    /// the bins are large enough, few enough and different enough.
    fn merge_bins(
        &self,
        mut groups: Vec<CoarseBin>,
        sign: f64,
        total: &CoarseBin,
    ) -> Vec<CoarseBin> {
        loop {
            let edges = || 1..groups.len();
            let gain = |edge: usize| {
                groups[edge - 1].log_likelihood() + groups[edge].log_likelihood()
                    - groups[edge - 1].merged_with(&groups[edge]).log_likelihood()
            };
            let is_small = |edge: &usize| {
                let rows = groups[edge - 1].rows().min(groups[*edge].rows());
                rows < self.min_bin_share * total.rows()
                    && (groups.len() > 2 || gain(*edge) < DECISIVE_GAIN)
            };
            let by_gain = |a: &usize, b: &usize| gain(*a).total_cmp(&gain(*b));
            let edge_to_remove = edges()
                .find(|&edge| {
                    sign * (groups[edge].weight_of_evidence(total)
                        - groups[edge - 1].weight_of_evidence(total))
                        <= 0.0
                })
                .or_else(|| edges().filter(is_small).min_by(by_gain))
                .or_else(|| {
                    edges()
                        .min_by(by_gain)
                        .filter(|&edge| groups.len() > self.max_bins || gain(edge) < MIN_GAIN)
                });
            let Some(edge) = edge_to_remove else { return groups };
            groups[edge - 1] = groups[edge - 1].merged_with(&groups[edge]);
            groups.remove(edge);
        }
    }
}

/// Bins one feature, and computes its weights of evidence and its information value.
pub fn bin_feature(
    parameters: &Parameters,
    input: FitInput<'_>,
    feature: usize,
    column: &ColumnSchema,
) -> Evidence {
    let LabelledData { features, labels } = input.train;
    // Count by the positive class, so that the bins do not depend on which class sorts first.
    let target = input.target;
    let fine = Axis::from_counts(
        weighted_value_counts(input.train, feature),
        feature,
        column,
        if column.levels.is_empty() { FINE_BINS } else { FINE_LEVELS },
    );
    let mut groups: Vec<CoarseBin> = (0..fine.bin_count)
        .map(|bin| CoarseBin { fine_bins: vec![bin], classes: [0.0; 2] })
        .collect();
    let mean_weight =
        (0..labels.rows()).map(|row| labels.weight(row)).sum::<f64>() / labels.rows() as f64;
    for (row, value) in features.values(feature, features.rows()).into_iter().enumerate() {
        groups[fine.bin(value)].classes
            [usize::from(labels.targets[row] as usize == target.positive_class())] +=
            labels.weight(row) / mean_weight;
    }
    let total = groups.iter().fold(CoarseBin::default(), |total, group| total.merged_with(group));
    let missing = groups.remove(0);
    let mut signs = match target.oriented(sign(input, feature)) {
        0.0 => vec![1.0, -1.0],
        required => vec![required],
    };
    if fine.edges.is_none() {
        let rare = groups
            .extract_if(.., |group| group.rows() < MIN_LEVEL_ROWS)
            .reduce(|merged, group| merged.merged_with(&group));
        groups.extend(rare);
        groups
            .sort_by(|a, b| a.weight_of_evidence(&total).total_cmp(&b.weight_of_evidence(&total)));
        signs.truncate(1);
    }
    let likelihood =
        |groups: &Vec<CoarseBin>| groups.iter().map(CoarseBin::log_likelihood).sum::<f64>();
    let binnings =
        signs.into_iter().map(|sign| parameters.merge_bins(groups.clone(), sign, &total));
    let groups = [
        vec![missing],
        binnings.max_by(|a, b| likelihood(a).total_cmp(&likelihood(b))).unwrap_or_default(),
    ]
    .concat();

    let mut coarse = vec![0; fine.bin_count];
    groups.iter().enumerate().for_each(|(bin, group)| {
        group.fine_bins.iter().for_each(|&fine_bin| coarse[fine_bin] = bin)
    });
    let values: Vec<f64> = groups.iter().map(|group| group.weight_of_evidence(&total)).collect();
    let distribution_difference = |group: &CoarseBin| {
        group.classes[1] / total.classes[1] - group.classes[0] / total.classes[0]
    };
    let information_value = groups
        .iter()
        .zip(&values)
        .map(|(group, value)| distribution_difference(group) * value)
        .sum();
    let values = values.into_iter().map(|value| target.oriented(value)).collect();
    let axis = fine.merged(|fine_bin| coarse[fine_bin]);
    Evidence { term: Term { values, ..Term::new(Vec::new(), vec![axis], 1) }, information_value }
}
