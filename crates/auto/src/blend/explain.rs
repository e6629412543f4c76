//! The members' accounts as one, in terms of the original features.

use tabmill_base::memory::zeros;
use tabmill_base::{Context, Result};
use tabmill_learn::parameters::{Settings, json};
use tabmill_learn::{Contributions, Explainer, Target};
use tabmill_table::{Features, Schema};

use super::{Blend, Link};

/// A member's contributions are held for so many rows and columns at a time.
const CELLS_AT_ONCE: usize = 1 << 22;

impl Explainer for Blend {
    fn importance(&self) -> Vec<f64> {
        let mut shares = vec![0.0; self.width];
        for (member, owners) in self.members.iter().zip(&self.owners) {
            for (share, owners) in member.predictor.importance().into_iter().zip(owners) {
                owners.iter().for_each(|&own| shares[own] += member.weight * share / 2.0);
            }
        }
        let total = shares.iter().sum::<f64>().max(f64::MIN_POSITIVE);
        shares.iter().map(|own| own / total).collect()
    }

    fn terms(&self, _: &Schema, _: &Target) -> Vec<Settings> {
        let term = |own: &super::Member| {
            let facts = [
                ("family", json!(own.family.name)),
                ("weight", json!(own.weight)),
                ("made_columns", json!(own.view.added())),
            ];
            facts.into_iter().map(|(name, fact)| (name.to_owned(), fact)).collect()
        };
        self.members.iter().map(term).collect()
    }

    fn start(&self) -> &[f64] {
        &self.offsets
    }

    fn contributions(
        &self,
        features: &Features<'_>,
        context: &Context<'_>,
    ) -> Result<Contributions> {
        let outputs = self.offsets.len();
        let mut base = self.offsets.clone();
        let mut values = zeros(features.len() * self.width * outputs, "the contributions")?;
        for (number, (member, owners)) in self.members.iter().zip(&self.owners).enumerate() {
            let seen = member.view.of(features, features.rows(), context)?;
            let link = self.links[number];
            let all = seen.features();
            let mut sums = values.chunks_mut(self.width * outputs);
            for (piece, rows) in
                features.rows().chunks(CELLS_AT_ONCE.div_ceil(owners.len() * outputs)).enumerate()
            {
                let own = member.predictor.contributions(&all.select(rows), context)?;
                if piece == 0 {
                    self.add(number, &own.base, &mut base);
                }
                for (parts, sums) in own.values.chunks(owners.len() * outputs).zip(&mut sums) {
                    for output in 0..outputs {
                        let parts = parts[output..].iter().step_by(outputs);
                        let factor = member.weight
                            * slope(link, own.base[output], parts.clone().sum())
                            / 2.0;
                        for (part, owners) in parts.zip(owners) {
                            owners
                                .iter()
                                .for_each(|own| sums[own * outputs + output] += factor * part);
                        }
                    }
                }
            }
        }
        Ok(Contributions { base, values })
    }

    fn is_exact(&self) -> bool {
        let members = self.members.iter().zip(&self.links);
        members.into_iter().all(|(own, &link)| {
            own.predictor.is_exact() && link == Link::Same && own.view.added() == 0
        })
    }
}

/// Of the line through the link at `base` and at so much of a `change` from it.
fn slope(link: Link, base: f64, change: f64) -> f64 {
    let change = if change.abs() < 1e-9 { 1e-9 } else { change };
    if link == Link::Same { 1.0 } else { (link.apply(base + change) - link.apply(base)) / change }
}
