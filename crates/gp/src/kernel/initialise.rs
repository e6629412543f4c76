//! Initial values for the hyperparameters that the user did not give.

use tabmill_base::text::count;
use tabmill_base::{Error, Result};

use super::{Kernel, KernelType, Leaf};
use crate::inputs::Inputs;

/// The length scale of a constant column, so long that its values at prediction do not matter.
const CONSTANT_COLUMN_LENGTH_SCALE: f64 = 1e30;

/// Where the initial values come from.
#[derive(Clone, Copy)]
pub struct InitOptions<'a> {
    pub inputs: &'a Inputs,
    /// Whether length scales follow the columns' standard deviations. If not, they are 1.
    pub follows_data: bool,
    /// The variance that the unscaled summands share equally. With `None` they stay unscaled.
    pub variance: Option<f64>,
}

impl Kernel {
    /// Fills in every missing hyperparameter, and checks the kernel against the columns.
    pub fn initialised(mut self, options: InitOptions<'_>) -> Result<Self> {
        self.initialise_length_scales(options)?;
        if let Some(variance) = options.variance {
            let n_unscaled = self.visit_unscaled(&mut |_| {});
            self.visit_unscaled(&mut |summand| {
                let kernel = Box::new(summand.clone());
                let variance = variance / n_unscaled as f64;
                *summand = Self::Scale { kernel, variance, is_fixed: false };
            });
        }
        Ok(self)
    }

    fn initialise_length_scales(&mut self, options: InitOptions<'_>) -> Result<()> {
        match self {
            Self::Leaf(leaf) => leaf.initialise(options),
            Self::Scale { kernel, .. } => kernel.initialise_length_scales(options),
            Self::Sum(children) | Self::Product(children) => {
                children.iter_mut().try_for_each(|child| child.initialise_length_scales(options))
            }
        }
    }

    fn has_scale(&self) -> bool {
        match self {
            Self::Leaf(_) => false,
            Self::Scale { .. } => true,
            Self::Sum(children) | Self::Product(children) => children.iter().any(Self::has_scale),
        }
    }

    /// Visits and counts the summands that have no scale anywhere in them.
    fn visit_unscaled(&mut self, visit: &mut impl FnMut(&mut Self)) -> usize {
        match self {
            Self::Sum(children) => {
                children.iter_mut().map(|child| child.visit_unscaled(visit)).sum()
            }
            _ if self.has_scale() => 0,
            _ => {
                visit(self);
                1
            }
        }
    }
}

impl Leaf {
    fn initialise(
        &mut self,
        InitOptions { inputs, follows_data, .. }: InitOptions<'_>,
    ) -> Result<()> {
        let features = inputs.resolve(self.columns.as_deref())?;
        // With this factor, two rows are usually one or two length scales apart in any dimension.
        let sqrt_dimensions =
            (features.iter().filter(|&&feature| !inputs.features[feature].is_constant).count()
                as f64)
                .sqrt();
        let initial_length_scale = |feature: &usize| match &inputs.features[*feature] {
            input if input.is_constant => CONSTANT_COLUMN_LENGTH_SCALE,
            _ if self.kind == KernelType::Periodic => sqrt_dimensions,
            input => sqrt_dimensions * input.std_dev,
        };
        self.length_scales = match self.length_scales.len() {
            _ if self.kind == KernelType::Linear => return Ok(()),
            0 if !follows_data => vec![1.0],
            0 => features.iter().map(initial_length_scale).collect(),
            n_given if n_given == 1 || n_given == features.len() => return Ok(()),
            n_given if self.columns.is_none() && n_given == inputs.n_table_columns => {
                inputs.features.iter().map(|input| self.length_scales[input.table_index]).collect()
            }
            n_given => {
                return Err(Error::parameter(format!(
                    "the kernel {} has {} for {}. Give one for each, or one for all",
                    self.kind.name(),
                    count(n_given, "length scale"),
                    count(features.len(), "column"),
                )));
            }
        };
        Ok(())
    }
}
