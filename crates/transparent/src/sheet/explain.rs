//! What each feature adds. The features of one term have equal shares of it.

use tabmill_base::memory::zeros;
use tabmill_base::{Context, Result};
use tabmill_learn::parameters::Settings;
use tabmill_learn::{Contributions, Examples, Explainer, Form, Points, Target};
use tabmill_table::{Features, Schema};

use super::{ROWS_PER_TASK, Sheet, lines};

impl Sheet {
    /// Takes the rows of each cell, the terms' means and the importance from the training rows.
    pub fn measure(
        &mut self,
        Examples { features, truth }: Examples<'_>,
        context: &Context<'_>,
    ) -> Result<()> {
        let outputs = self.start.len();
        let width = features.width();
        let total: f64 = (0..truth.rows()).map(|row| truth.weight(row)).sum();
        let mut groups = vec![Vec::new(); width];
        context.for_each(&mut self.terms, |term, _| {
            for (row, (cell, multiple)) in
                term.locate(features, features.rows()).into_iter().enumerate()
            {
                term.rows[cell] += 1;
                let values = &term.values[cell * outputs..];
                term.means.iter_mut().zip(values).for_each(|(mean, value)| {
                    *mean += truth.weight(row) / total * multiple * value
                });
            }
        })?;
        for term in self.terms.iter().filter(|own| !own.is_zero()) {
            term.features().into_iter().for_each(|own| groups[own].push(term));
        }
        let squares = context.map(groups, |terms, _| {
            let mut parts = vec![0.0; if terms.is_empty() { 0 } else { truth.rows() * outputs }];
            for term in terms {
                let share = 1.0 / term.features().len() as f64;
                for ((cell, multiple), parts) in term
                    .locate(features, features.rows())
                    .into_iter()
                    .zip(parts.chunks_mut(outputs))
                {
                    term.add((cell, share * multiple), parts);
                    parts
                        .iter_mut()
                        .zip(&term.means)
                        .for_each(|(part, mean)| *part -= share * mean);
                }
            }
            parts
                .iter()
                .enumerate()
                .map(|(place, own)| truth.weight(place / outputs) / total * own * own)
                .sum::<f64>()
                .min(1e300)
        })?;
        let all = squares.iter().sum::<f64>().max(f64::MIN_POSITIVE);
        self.importance = squares.iter().map(|own| own / all + 0.0).collect();
        Ok(())
    }
}

impl Explainer for Sheet {
    fn importance(&self) -> Vec<f64> {
        self.importance.clone()
    }

    fn terms(&self, schema: &Schema, target: &Target) -> Vec<Settings> {
        lines::of_sheet(self, schema, target)
    }

    fn start(&self) -> &[f64] {
        &self.start
    }

    fn contributions(
        &self,
        features: &Features<'_>,
        context: &Context<'_>,
    ) -> Result<Contributions> {
        features.require_values("this model")?;
        let outputs = self.start.len();
        let length = self.start.len() * features.width();
        let mut values = zeros(features.len() * length, "the contributions")?;
        context.for_each(
            features.rows().chunks(ROWS_PER_TASK).zip(values.chunks_mut(ROWS_PER_TASK * length)),
            |(rows, values), _| {
                for term in &self.terms {
                    let owners = term.features();
                    for ((cell, multiple), row) in
                        term.locate(features, &rows).into_iter().zip(values.chunks_mut(length))
                    {
                        for (output, mean) in term.means.iter().enumerate() {
                            let part = (multiple * term.values[cell * outputs + output] - mean)
                                / owners.len() as f64;
                            owners.iter().for_each(|own| row[own * outputs + output] += part);
                        }
                    }
                }
            },
        )?;
        let base = (0..outputs)
            .map(|output| self.terms.iter().map(|own| own.means[output]).sum())
            .collect();
        Ok(Contributions { base, values })
    }

    fn is_exact(&self) -> bool {
        self.terms.iter().all(|own| own.features().len() < 2)
    }

    fn form(&self) -> Option<Form> {
        Some(self.form)
    }

    fn points(&self) -> Option<Points> {
        self.points
    }
}
