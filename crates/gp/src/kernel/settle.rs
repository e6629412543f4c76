//! Filling in what the user left open.

use tabmill_base::text::count;
use tabmill_base::{Error, Result};

use super::{Kernel, Leaf, Shape};
use crate::inputs::Inputs;

/// For a column that training could learn nothing of, so that its later values do not matter.
const IDLE_LENGTH: f64 = 1e30;

/// Where the open hyperparameters come from.
#[derive(Clone, Copy)]
pub struct Start<'a> {
    pub inputs: &'a Inputs,
    /// Whether length scales follow the columns' spreads. If not, they are 1.
    pub follows_data: bool,
    /// The variance that the summands without a scale share. If there is none, they stay so.
    pub variance: Option<f64>,
}

impl Kernel {
    /// The kernel with every hyperparameter given, and checked against the columns.
    pub fn settled(mut self, start: Start<'_>) -> Result<Self> {
        self.settle_lengths(start)?;
        if let Some(variance) = start.variance {
            let bare = self.visit_bare(&mut |_| {});
            self.visit_bare(&mut |own| {
                let kernel = Box::new(own.clone());
                let variance = variance / bare as f64;
                *own = Self::Scale { kernel, variance, is_fixed: false };
            });
        }
        Ok(self)
    }

    fn settle_lengths(&mut self, start: Start<'_>) -> Result<()> {
        match self {
            Self::Leaf(leaf) => leaf.settle(start),
            Self::Scale { kernel, .. } => kernel.settle_lengths(start),
            Self::Sum(all) | Self::Product(all) => {
                all.iter_mut().try_for_each(|own| own.settle_lengths(start))
            }
        }
    }

    fn has_scale(&self) -> bool {
        match self {
            Self::Leaf(_) => false,
            Self::Scale { .. } => true,
            Self::Sum(all) | Self::Product(all) => all.iter().any(Self::has_scale),
        }
    }

    /// Visits and counts the summands that have no scale anywhere in them.
    fn visit_bare(&mut self, visit: &mut impl FnMut(&mut Self)) -> usize {
        match self {
            Self::Sum(all) => all.iter_mut().map(|own| own.visit_bare(visit)).sum(),
            _ if self.has_scale() => 0,
            _ => {
                visit(self);
                1
            }
        }
    }
}

impl Leaf {
    fn settle(&mut self, Start { inputs, follows_data, .. }: Start<'_>) -> Result<()> {
        let features = inputs.find(self.columns.as_deref())?;
        // With this, two rows are usually one or two length scales apart, however many columns there are.
        let reach =
            (features.iter().filter(|&&own| !inputs.all[own].is_constant).count() as f64).sqrt();
        let of_feature = |feature: &usize| match &inputs.all[*feature] {
            input if input.is_constant => IDLE_LENGTH,
            _ if self.shape == Shape::Periodic => reach,
            input => reach * input.spread,
        };
        self.length_scales = match self.length_scales.len() {
            _ if self.shape == Shape::Linear => return Ok(()),
            0 if !follows_data => vec![1.0],
            0 => features.iter().map(of_feature).collect(),
            given if given == 1 || given == features.len() => return Ok(()),
            given if self.columns.is_none() && given == inputs.columns => {
                inputs.all.iter().map(|input| self.length_scales[input.place]).collect()
            }
            given => {
                return Err(Error::parameter(format!(
                    "the kernel {} has {} for {}. Give one for each, or one for all",
                    self.shape.name(),
                    count(given, "length scale"),
                    count(features.len(), "column"),
                )));
            }
        };
        Ok(())
    }
}
