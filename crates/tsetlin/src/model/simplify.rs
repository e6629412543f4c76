//! Simplifying a clause by dropping the literals that its other literals imply.

use super::TsetlinModel;
use crate::bits::Literal;
use crate::encoding::{Bit, Test};
use crate::patches::Source;

/// What a bit tests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    /// Where a patch starts along an axis.
    Axis(usize),
    /// A feature. With convolution it is the feature that the first patch has there.
    Feature(usize),
}

/// What a literal says of its subject.
#[derive(Clone, Copy)]
struct Claim {
    test: Test,
    is_negated: bool,
}

impl TsetlinModel {
    pub(super) fn test_of(&self, bit: usize) -> (Subject, Test) {
        let bit = match self.machine.arch.patches.as_ref().map(|patches| patches.sources[bit]) {
            Some(Source::Beyond { axis, position }) => {
                return (Subject::Axis(axis), Test::Above(position as f64));
            }
            Some(Source::Pixel(bit)) => bit,
            None => bit,
        };
        let Bit { feature, test } = self.encoding.bits[bit];
        (Subject::Feature(feature), test)
    }

    /// The literals that a rule needs, grouped by subject, or none if the clause can never vote. A
    /// fuzzy clause keeps all, since each false literal lowers its vote.
    pub(super) fn simplified_literals(&self, clause: usize) -> Vec<Literal> {
        let mut literals: Vec<Literal> = self.machine.clauses.literals(clause).collect();
        // Thresholds that were added later are not in the order of their bits.
        let threshold = |literal: &Literal| match self.test_of(literal.bit).1 {
            Test::Above(cut) => cut,
            _ => f64::INFINITY,
        };
        let group = |literal: &Literal| (self.test_of(literal.bit).0, literal.is_negated);
        literals.sort_unstable_by(|a, b| {
            group(a)
                .cmp(&group(b))
                .then(threshold(a).total_cmp(&threshold(b)))
                .then(a.bit.cmp(&b.bit))
        });
        if self.machine.arch.is_fuzzy() {
            return literals;
        }
        let claim = |literal: Literal| Claim {
            test: self.test_of(literal.bit).1,
            is_negated: literal.is_negated,
        };
        let mut kept = Vec::new();
        for group in literals.chunk_by(|a, b| self.test_of(a.bit).0 == self.test_of(b.bit).0) {
            // The other negated literals imply nothing beyond what the lowest negated threshold
            // does.
            let positive_count = group.partition_point(|literal| !literal.is_negated);
            let premises = &group[..group.len().min(positive_count + 1)];
            for &literal in group {
                let stated = claim(literal);
                let opposite = Claim { is_negated: !stated.is_negated, ..stated };
                let mut others =
                    premises.iter().filter(|&&other| other != literal).map(|&other| claim(other));
                if others.clone().any(|other| implies(other, opposite)) {
                    return Vec::new();
                }
                if !others.any(|other| implies(other, stated)) {
                    kept.push(literal);
                }
            }
        }
        kept
    }
}

/// Whether `premise` implies `claim`. Both must be about one subject.
fn implies(premise: Claim, claim: Claim) -> bool {
    use Test::{Above, Equals, Missing, Within, Word};
    let [premise, claim] = [premise, claim].map(|side| (side.test, side.is_negated));
    match (premise, claim) {
        _ if premise == claim => true,
        ((Above(premise), false), (Above(claim), false)) => premise >= claim,
        ((Above(premise), true), (Above(claim), true)) => premise <= claim,
        ((one @ (Equals(_) | Within(..)), false), (other @ (Equals(_) | Within(..)), true)) => {
            one != other
        }
        ((Word(_), _), _) => false,
        ((one, false), (other, true)) => (one == Missing) != (other == Missing),
        _ => false,
    }
}
