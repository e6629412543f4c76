//! Feature importances and contributions, computed against a few background rows.

use tabmill_base::memory::zeros;
use tabmill_base::random::{Purpose, Stream};
use tabmill_base::{Context, Result, Simd};
use tabmill_device::DeviceHandle;
use tabmill_learn::parameters::{Settings, json};
use tabmill_learn::{Contributions, Explainer, Target};
use tabmill_table::{Features, Schema};

use super::GaussianProcess;
use crate::backend::Backend;
use crate::inputs::select_rows;
use crate::kernel::Kernel;

impl GaussianProcess {
    fn background_row(&self, row: usize) -> Vec<f64> {
        self.background.row(row).iter().copied().collect()
    }

    fn predict_mean(&self, point: &[f64], simd: Simd) -> Vec<f64> {
        let mut means = vec![0.0; self.outputs()];
        self.mean_at(|column| point[column], &mut means, simd);
        means
    }

    /// Adds to `contributions` how the mean changes as a background row turns into `point`, one
    /// feature at a time, in a random order and then in its reverse.
    fn add_permutation_contributions(
        &self,
        background_index: usize,
        point: &[f64],
        contributions: &mut [f64],
        simd: Simd,
    ) {
        let stream =
            Stream::new(self.solver.config.seed, Purpose::Reveals).branch(background_index as u64);
        let mut order: Vec<usize> = (0..point.len()).collect();
        order.sort_by_key(|&feature| stream.bits(feature as u64));
        for _ in 0..2 {
            let mut mixed = self.background_row(background_index);
            let mut before = self.predict_mean(&mixed, simd);
            for &feature in &order {
                if std::mem::replace(&mut mixed[feature], point[feature]).to_bits()
                    != point[feature].to_bits()
                {
                    let after = self.predict_mean(&mixed, simd);
                    let outputs = contributions[feature * after.len()..]
                        .iter_mut()
                        .zip(after.iter().zip(before));
                    outputs.for_each(|(contribution, (after, before))| {
                        *contribution += (after - before) / (2 * self.background.nrows()) as f64
                    });
                    before = after;
                }
            }
            order.reverse();
        }
    }
}

impl Explainer for GaussianProcess {
    /// Permutation importance: the mean squared change when a feature is taken from another row.
    fn feature_importances(&self) -> Vec<f64> {
        let (rows, width) = self.background.shape();
        let simd = Simd::chosen().unwrap_or(Simd::PORTABLE);
        let covariance = &self.solver.covariance;
        let mut sums = vec![0.0; width];
        for row in 0..rows {
            let pair = select_rows(self.background.as_ref(), &[row, (row + rows / 2) % rows]);
            let before = self.predict_mean(&self.background_row(row), simd);
            let embedded = covariance.embed(pair.as_ref());
            let swapped = covariance.weighted_sums_with_swaps(
                &embedded,
                &self.sites,
                &self.weights,
                width,
                simd,
            );
            for (feature, sum) in sums.iter_mut().enumerate() {
                if pair[(0, feature)].to_bits() == pair[(1, feature)].to_bits() {
                    continue;
                }
                let mut after: Vec<f64> = swapped.row(feature).iter().copied().collect();
                self.add_mean_and_rescale(&mut after, |column| {
                    pair[(usize::from(column == feature), column)]
                });
                let changes = after.into_iter().zip(&before).zip(&self.metadata.output_scales);
                *sum += changes
                    .map(|((after, before), output_scale)| {
                        ((after - before) / output_scale).powi(2)
                    })
                    .sum::<f64>();
            }
        }
        let total = sums.iter().sum::<f64>().max(f64::MIN_POSITIVE);
        sums.into_iter().map(|sum| sum / total).collect()
    }

    /// Lists the hyperparameters, and the mean function's coefficients in the user's units.
    fn terms(&self, _: &Schema, target: &Target) -> Vec<Settings> {
        let inputs = &self.space.inputs;
        let mut terms = Vec::new();
        let mut add = |part: &str,
                       name: &str,
                       column: Option<&str>,
                       output: Option<&str>,
                       value: f64| {
            let row = json!({"part": part, "name": name, "column": column, "output": output, "value": value});
            terms.extend(row.as_object().cloned());
        };
        let mut stack = vec![&self.kernel];
        while let Some(kernel) = stack.pop() {
            match kernel {
                Kernel::Sum(children) | Kernel::Product(children) => {
                    stack.extend(children.iter().rev())
                }
                Kernel::Scale { kernel, variance, .. } => {
                    add("scale", "variance", None, None, *variance);
                    stack.push(kernel);
                }
                Kernel::Leaf(leaf) => {
                    let features = inputs.resolve(leaf.columns.as_deref()).unwrap_or_default();
                    for (feature, length) in
                        features.into_iter().zip(leaf.length_scales.iter().cycle())
                    {
                        add(
                            leaf.kind.name(),
                            "length_scale",
                            Some(&inputs.features[feature].name),
                            None,
                            *length,
                        );
                    }
                    leaf.kind
                        .extra_parameter()
                        .inspect(|name| add(leaf.kind.name(), name, None, None, leaf.extra));
                }
            }
        }
        for (output, name) in target.output_names().iter().enumerate() {
            let scale = self.metadata.target_scale * self.metadata.output_scales[output];
            let coefficients = self.coefficients.col_as_slice(output);
            let mut constant = self.metadata.target_means[output]
                + coefficients.first().map_or(0.0, |intercept| intercept * scale);
            for (input, coefficient) in inputs
                .features
                .iter()
                .zip(coefficients.iter().skip(1))
                .filter(|(input, _)| !input.is_categorical())
            {
                let slope = coefficient * scale / input.std_dev;
                constant -= slope * input.mean;
                add("mean", "slope", Some(&input.name), Some(name), slope);
            }
            add("mean", "constant", None, Some(name), constant);
        }
        if !self.task.has_probabilities() {
            add("noise", "variance", None, None, self.metadata.noise);
        }
        terms
    }

    fn base_scores(&self) -> &[f64] {
        &self.metadata.target_means
    }

    /// Sampled Shapley values of the latent mean. A class's score also depends on the variance, and
    /// that remainder is split among the features in proportion to their absolute contributions.
    fn contributions(
        &self,
        features: &Features<'_>,
        context: &Context<'_>,
    ) -> Result<Contributions> {
        let backend = Backend { context, device: &DeviceHandle::default() };
        let simd = context.simd;
        let points = self.space.inputs.read(features, features.rows(), context)?;
        let (count, width) = self.background.shape();
        let outputs = self.outputs();
        let scores = self.scores(points.as_ref(), backend)?;
        let background_scores = self.scores(self.background.as_ref(), backend)?;
        let base: Vec<f64> = (0..outputs)
            .map(|output| {
                background_scores[output..].iter().step_by(outputs).sum::<f64>() / count as f64
            })
            .collect();
        let mut values = zeros(points.nrows() * width * outputs, "the contributions")?;
        for background_index in 0..count {
            let tasks = values.chunks_mut((width * outputs).max(1)).enumerate();
            context.for_work(points.nrows() * width * self.cost()).for_each(
                tasks,
                |(row, contributions), _| {
                    self.add_permutation_contributions(
                        background_index,
                        &points.row(row).iter().copied().collect::<Vec<_>>(),
                        contributions,
                        simd,
                    );
                },
            )?;
        }
        for (contributions, scores) in
            values.chunks_mut((width * outputs).max(1)).zip(scores.chunks(outputs))
        {
            for output in 0..outputs {
                let of_output = || contributions[output..].iter().step_by(outputs);
                let remainder = scores[output] - base[output] - of_output().sum::<f64>();
                let total = of_output().map(|contribution| contribution.abs()).sum::<f64>();
                for contribution in contributions[output..].iter_mut().step_by(outputs) {
                    *contribution += remainder
                        * if total > 0.0 { contribution.abs() / total } else { 1.0 / width as f64 };
                }
            }
        }
        Ok(Contributions { base, values })
    }

    fn is_exact(&self) -> bool {
        false
    }
}
