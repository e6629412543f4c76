//! What a process owes to each feature, found by comparing with a few typical points.

use tabmill_base::memory::zeros;
use tabmill_base::random::{Purpose, Stream};
use tabmill_base::{Context, Result, Simd};
use tabmill_device::Seat;
use tabmill_learn::parameters::{Settings, json};
use tabmill_learn::{Contributions, Explainer, Target};
use tabmill_table::{Features, Schema};

use super::Process;
use crate::inputs::select;
use crate::kernel::Kernel;
use crate::machine::Machine;

impl Process {
    fn background_row(&self, row: usize) -> Vec<f64> {
        self.background.row(row).iter().copied().collect()
    }

    fn mean_of(&self, point: &[f64], simd: Simd) -> Vec<f64> {
        let mut means = vec![0.0; self.outputs()];
        self.mean_at(|column| point[column], &mut means, simd);
        means
    }

    /// Adds to `parts` how the mean moves as a background row turns into `point`, feature by
    /// feature, in a random order and in its reverse.
    fn walk(&self, from: usize, point: &[f64], parts: &mut [f64], simd: Simd) {
        let stream = Stream::new(self.solver.method.seed, Purpose::Reveals).branch(from as u64);
        let mut order: Vec<usize> = (0..point.len()).collect();
        order.sort_by_key(|&feature| stream.bits(feature as u64));
        for _ in 0..2 {
            let mut mixed = self.background_row(from);
            let mut before = self.mean_of(&mixed, simd);
            for &feature in &order {
                if std::mem::replace(&mut mixed[feature], point[feature]).to_bits()
                    != point[feature].to_bits()
                {
                    let after = self.mean_of(&mixed, simd);
                    let own =
                        parts[feature * after.len()..].iter_mut().zip(after.iter().zip(before));
                    own.for_each(|(part, (after, before))| {
                        *part += (after - before) / (2 * self.background.nrows()) as f64
                    });
                    before = after;
                }
            }
            order.reverse();
        }
    }
}

impl Explainer for Process {
    /// The mean square by which the function moves when a feature is taken from another row.
    fn importance(&self) -> Vec<f64> {
        let (rows, width) = self.background.shape();
        let simd = Simd::chosen().unwrap_or(Simd::PORTABLE);
        let covariance = &self.solver.covariance;
        let mut sums = vec![0.0; width];
        for row in 0..rows {
            let pair = select(self.background.as_ref(), &[row, (row + rows / 2) % rows]);
            let before = self.mean_of(&self.background_row(row), simd);
            let embedded = covariance.embed(pair.as_ref());
            let swapped =
                covariance.weigh_swapped(&embedded, &self.sites, &self.weights, width, simd);
            for (feature, sum) in sums.iter_mut().enumerate() {
                if pair[(0, feature)].to_bits() == pair[(1, feature)].to_bits() {
                    continue;
                }
                let mut after: Vec<f64> = swapped.row(feature).iter().copied().collect();
                self.finish(&mut after, |column| pair[(usize::from(column == feature), column)]);
                let moves = after.into_iter().zip(&before).zip(&self.facts.stretches);
                *sum += moves
                    .map(|((after, before), stretch)| ((after - before) / stretch).powi(2))
                    .sum::<f64>();
            }
        }
        let total = sums.iter().sum::<f64>().max(f64::MIN_POSITIVE);
        sums.into_iter().map(|own| own / total).collect()
    }

    /// The hyperparameters, and the mean's coefficients in the user's units.
    fn terms(&self, _: &Schema, target: &Target) -> Vec<Settings> {
        let inputs = &self.space.inputs;
        let mut all = Vec::new();
        let mut add = |part: &str,
                       name: &str,
                       column: Option<&str>,
                       output: Option<&str>,
                       value: f64| {
            let row = json!({"part": part, "name": name, "column": column, "output": output, "value": value});
            all.extend(row.as_object().cloned());
        };
        let mut waiting = vec![&self.kernel];
        while let Some(kernel) = waiting.pop() {
            match kernel {
                Kernel::Sum(all) | Kernel::Product(all) => waiting.extend(all.iter().rev()),
                Kernel::Scale { kernel, variance, .. } => {
                    add("scale", "variance", None, None, *variance);
                    waiting.push(kernel);
                }
                Kernel::Leaf(leaf) => {
                    let features = inputs.find(leaf.columns.as_deref()).unwrap_or_default();
                    for (feature, length) in
                        features.into_iter().zip(leaf.length_scales.iter().cycle())
                    {
                        add(
                            leaf.shape.name(),
                            "length_scale",
                            Some(&inputs.all[feature].name),
                            None,
                            *length,
                        );
                    }
                    leaf.shape
                        .extra()
                        .inspect(|name| add(leaf.shape.name(), name, None, None, leaf.extra));
                }
            }
        }
        for (output, name) in target.output_names().iter().enumerate() {
            let scale = self.facts.unit * self.facts.stretches[output];
            let own = self.coefficients.col_as_slice(output);
            let mut constant =
                self.facts.centres[output] + own.first().map_or(0.0, |own| own * scale);
            for (input, coefficient) in
                inputs.all.iter().zip(own.iter().skip(1)).filter(|own| !own.0.has_levels())
            {
                let slope = coefficient * scale / input.spread;
                constant -= slope * input.centre;
                add("mean", "slope", Some(&input.name), Some(name), slope);
            }
            add("mean", "constant", None, Some(name), constant);
        }
        if !self.task.has_probabilities() {
            add("noise", "variance", None, None, self.facts.noise);
        }
        all
    }

    fn start(&self) -> &[f64] {
        &self.facts.centres
    }

    /// Sampled Shapley values of the function's mean. A class's score also depends on the variance,
    /// and what that adds is shared among the features by the sizes of their parts.
    fn contributions(
        &self,
        features: &Features<'_>,
        context: &Context<'_>,
    ) -> Result<Contributions> {
        let machine = Machine { context, seat: &Seat::default() };
        let simd = context.simd;
        let points = self.space.inputs.read(features, features.rows(), context)?;
        let (count, width) = self.background.shape();
        let outputs = self.outputs();
        let scores = self.scores(points.as_ref(), machine)?;
        let usual = self.scores(self.background.as_ref(), machine)?;
        let base: Vec<f64> = (0..outputs)
            .map(|own| usual[own..].iter().step_by(outputs).sum::<f64>() / count as f64)
            .collect();
        let mut values = zeros(points.nrows() * width * outputs, "the contributions")?;
        for from in 0..count {
            let tasks = values.chunks_mut((width * outputs).max(1)).enumerate();
            context.for_work(points.nrows() * width * self.cost()).for_each(
                tasks,
                |(row, parts), _| {
                    self.walk(
                        from,
                        &points.row(row).iter().copied().collect::<Vec<_>>(),
                        parts,
                        simd,
                    );
                },
            )?;
        }
        for (parts, scores) in
            values.chunks_mut((width * outputs).max(1)).zip(scores.chunks(outputs))
        {
            for output in 0..outputs {
                let own = || parts[output..].iter().step_by(outputs);
                let rest = scores[output] - base[output] - own().sum::<f64>();
                let size = own().map(|own| own.abs()).sum::<f64>();
                for part in parts[output..].iter_mut().step_by(outputs) {
                    *part += rest * if size > 0.0 { part.abs() / size } else { 1.0 / width as f64 };
                }
            }
        }
        Ok(Contributions { base, values })
    }

    fn is_exact(&self) -> bool {
        false
    }
}
