//! The literals of a clause, without those that others imply.

use super::Tsetlin;
use crate::bits::Literal;
use crate::encoding::{Bit, Test};
use crate::patches::Source;

/// What a bit says something of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    /// Where a patch starts along an axis.
    Axis(usize),
    /// A feature; in a patch, the one that it is for the first patch.
    Feature(usize),
}

impl Tsetlin {
    pub(super) fn meaning(&self, bit: usize) -> (Subject, Test) {
        let bit = match self.machine.design.patches.as_ref().map(|own| own.sources[bit]) {
            Some(Source::Beyond { axis, place }) => {
                return (Subject::Axis(axis), Test::Above(place as f64));
            }
            Some(Source::Pixel(bit)) => bit,
            None => bit,
        };
        let Bit { feature, test } = self.encoding.bits[bit];
        (Subject::Feature(feature), test)
    }

    /// Those that a rule needs, subject by subject; none if the clause can never vote. Each failure
    /// counts in a fuzzy clause, so it keeps all.
    pub(super) fn merged(&self, clause: usize) -> Vec<Literal> {
        let mut all: Vec<Literal> = self.machine.clauses.literals(clause).collect();
        // Thresholds that were added later are not in the order of their bits.
        let threshold = |literal: &Literal| match self.meaning(literal.bit).1 {
            Test::Above(cut) => cut,
            _ => f64::INFINITY,
        };
        let group = |literal: &Literal| (self.meaning(literal.bit).0, literal.is_negated);
        all.sort_unstable_by(|a, b| {
            group(a)
                .cmp(&group(b))
                .then(threshold(a).total_cmp(&threshold(b)))
                .then(a.bit.cmp(&b.bit))
        });
        if self.machine.design.is_fuzzy() {
            return all;
        }
        let claim = |own: Literal| (self.meaning(own.bit).1, own.is_negated);
        let mut kept = Vec::new();
        for group in all.chunk_by(|a, b| self.meaning(a.bit).0 == self.meaning(b.bit).0) {
            // Only a true test implies anything of another kind; of negated thresholds, the lowest.
            let plain = group.partition_point(|own| !own.is_negated);
            let strong = &group[..group.len().min(plain + 1)];
            for &own in group {
                let (test, is_negated) = claim(own);
                let mut others =
                    strong.iter().filter(|&&other| other != own).map(|&other| claim(other));
                if others.clone().any(|other| implies(other, (test, !is_negated))) {
                    return Vec::new();
                }
                if !others.any(|other| implies(other, (test, is_negated))) {
                    kept.push(own);
                }
            }
        }
        kept
    }
}

/// Of two tests of one subject, each with whether it is negated.
fn implies(known: (Test, bool), claim: (Test, bool)) -> bool {
    use Test::{Above, Equals, Missing, Within, Word};
    match (known, claim) {
        _ if known == claim => true,
        ((Above(known), false), (Above(claim), false)) => known >= claim,
        ((Above(known), true), (Above(claim), true)) => known <= claim,
        ((one @ (Equals(_) | Within(..)), false), (other @ (Equals(_) | Within(..)), true)) => {
            one != other
        }
        ((Word(_), _), _) => false,
        ((one, false), (other, true)) => (one == Missing) != (other == Missing),
        _ => false,
    }
}
