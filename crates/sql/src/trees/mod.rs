//! Writes an ensemble of trees. Each column is first binned at the ensemble's own thresholds, so a
//! split compares small integers, needs no test for NULL, and is cheap to parse.

mod cases;
mod ensemble;
mod traversal;

use crate::builder::{Builder, Scalar};
use crate::dialect::Dialect;

pub use self::ensemble::{Branch, Ensemble, Rule, Split};

impl Builder {
    /// The sum of the trees for each of the `outputs`.
    pub fn trees(
        &mut self,
        ensemble: &Ensemble,
        columns: &[Scalar],
        outputs: usize,
    ) -> Vec<Scalar> {
        let binned = ensemble.bin(self, columns);
        let mut roots = vec![Vec::new(); outputs];
        ensemble.roots.iter().for_each(|&root| roots[ensemble.output_of(root)].push(root));
        match self.dialect {
            Dialect::DuckDb => traversal::write(self, ensemble, &binned, &roots),
            _ => cases::write(self, ensemble, &binned, &roots),
        }
    }
}
