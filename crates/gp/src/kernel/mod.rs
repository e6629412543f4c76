//! A kernel as users write it: an expression tree, with hyperparameters in the units of the data.

mod initialise;
mod parse;

use std::fmt;

pub use initialise::InitOptions;
use serde_json::json;

use crate::inputs::ColumnRef;

/// The base kernels.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum KernelType {
    Rbf,
    Matern12,
    Matern32,
    Matern52,
    Periodic,
    RationalQuadratic,
    Linear,
}

impl KernelType {
    pub fn name(self) -> &'static str {
        match self {
            Self::Rbf => "rbf",
            Self::Matern12 | Self::Matern32 | Self::Matern52 => "matern",
            Self::Periodic => "periodic",
            Self::RationalQuadratic => "rational_quadratic",
            Self::Linear => "linear",
        }
    }

    /// Returns the name of the hyperparameter that it has besides its length scale, if any.
    pub fn extra_parameter(self) -> Option<&'static str> {
        match self {
            Self::Periodic => Some("period"),
            Self::RationalQuadratic => Some("alpha"),
            _ => None,
        }
    }

    fn nu(self) -> Option<f64> {
        match self {
            Self::Matern12 => Some(0.5),
            Self::Matern32 => Some(1.5),
            Self::Matern52 => Some(2.5),
            _ => None,
        }
    }
}

/// A base kernel with its hyperparameters: a leaf of the expression.
#[derive(Clone, Debug, PartialEq)]
pub struct Leaf {
    pub kind: KernelType,
    /// One for each column, or one that they share. Empty before initialisation, and for `linear`.
    pub length_scales: Vec<f64>,
    /// The period or alpha: see [`KernelType::extra_parameter`].
    pub extra: f64,
    pub columns: Option<Vec<ColumnRef>>,
    pub has_fixed_length: bool,
    pub has_fixed_extra: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Kernel {
    Leaf(Leaf),
    Scale { kernel: Box<Kernel>, variance: f64, is_fixed: bool },
    Sum(Vec<Kernel>),
    Product(Vec<Kernel>),
}

/// The role of a hyperparameter, which decides its bounds and its prior.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HyperparameterKind {
    LengthScale,
    Period,
    Alpha,
    Variance,
}

impl Kernel {
    /// Visits the hyperparameters that are not fixed. Gradients come in this order.
    pub fn visit_free(&mut self, visit: &mut impl FnMut(HyperparameterKind, &mut f64)) {
        match self {
            Self::Leaf(leaf) => {
                if !leaf.has_fixed_length {
                    leaf.length_scales.iter_mut().for_each(|length_scale| {
                        visit(HyperparameterKind::LengthScale, length_scale)
                    });
                }
                if leaf.kind.extra_parameter().is_some() && !leaf.has_fixed_extra {
                    let kind = if leaf.kind == KernelType::Periodic {
                        HyperparameterKind::Period
                    } else {
                        HyperparameterKind::Alpha
                    };
                    visit(kind, &mut leaf.extra);
                }
            }
            Self::Scale { kernel, variance, is_fixed } => {
                if !*is_fixed {
                    visit(HyperparameterKind::Variance, variance);
                }
                kernel.visit_free(visit);
            }
            Self::Sum(children) | Self::Product(children) => {
                children.iter_mut().for_each(|child| child.visit_free(visit));
            }
        }
    }

    pub fn free_parameters(&self) -> Vec<(HyperparameterKind, f64)> {
        let mut parameters = Vec::new();
        self.clone().visit_free(&mut |kind, value| parameters.push((kind, *value)));
        parameters
    }

    pub fn leaves(&self) -> Vec<&Leaf> {
        match self {
            Self::Leaf(leaf) => vec![leaf],
            Self::Scale { kernel, .. } => kernel.leaves(),
            Self::Sum(children) | Self::Product(children) => {
                children.iter().flat_map(Self::leaves).collect()
            }
        }
    }

    /// Counts its terms once it is multiplied out into a sum of products.
    fn count_terms(&self) -> usize {
        match self {
            Self::Leaf(_) => 1,
            Self::Scale { kernel, .. } => kernel.count_terms(),
            Self::Sum(children) => {
                children.iter().map(Self::count_terms).fold(0, usize::saturating_add)
            }
            Self::Product(children) => {
                children.iter().map(Self::count_terms).fold(1, usize::saturating_mul)
            }
        }
    }
}

impl fmt::Display for Leaf {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut arguments = Vec::new();
        match &self.length_scales[..] {
            [] => {}
            [shared] => arguments.push(format!("length_scale={shared:?}")),
            per_column => arguments.push(format!("length_scale={per_column:?}")),
        }
        arguments.extend(self.kind.nu().map(|nu| format!("nu={nu}")));
        arguments
            .extend(self.kind.extra_parameter().map(|name| format!("{name}={:?}", self.extra)));
        if let Some(columns) = &self.columns {
            let format_one = |column: &ColumnRef| match column {
                ColumnRef::Name(name) => json!(name).to_string(),
                ColumnRef::Index(index) => index.to_string(),
            };
            let columns: Vec<_> = columns.iter().map(format_one).collect();
            arguments.push(format!("columns=[{}]", columns.join(", ")));
        }
        match (
            self.has_fixed_length,
            self.kind.extra_parameter().map(|name| (name, self.has_fixed_extra)),
        ) {
            (true, None | Some((_, true))) => arguments.push("fixed=true".to_owned()),
            (true, _) => arguments.push("fixed=[\"length_scale\"]".to_owned()),
            (false, Some((name, true))) => arguments.push(format!("fixed=[\"{name}\"]")),
            (false, _) => {}
        }
        write!(formatter, "{}({})", self.kind.name(), arguments.join(", "))
    }
}

/// An expression that parses back to the very same kernel.
impl fmt::Display for Kernel {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let join = |children: &[Self], operator: &str| {
            let format_one = |child: &Self| match (self, child) {
                (_, Self::Sum(_)) | (Self::Product(_), Self::Product(_)) => format!("({child})"),
                _ => child.to_string(),
            };
            children.iter().map(format_one).collect::<Vec<_>>().join(operator)
        };
        match self {
            Self::Leaf(leaf) => leaf.fmt(formatter),
            Self::Scale { kernel, variance, is_fixed } => {
                let fixed = if *is_fixed { ", fixed=true" } else { "" };
                write!(formatter, "scale({kernel}, variance={variance:?}{fixed})")
            }
            Self::Sum(children) => formatter.write_str(&join(children, " + ")),
            Self::Product(children) => formatter.write_str(&join(children, " * ")),
        }
    }
}
