//! A kernel as users write it, with hyperparameters in their units.

mod parse;
mod settle;

use std::fmt;

use serde_json::json;
pub use settle::Start;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    Rbf,
    Matern12,
    Matern32,
    Matern52,
    Periodic,
    RationalQuadratic,
    Linear,
}

impl Shape {
    pub fn name(self) -> &'static str {
        match self {
            Self::Rbf => "rbf",
            Self::Matern12 | Self::Matern32 | Self::Matern52 => "matern",
            Self::Periodic => "periodic",
            Self::RationalQuadratic => "rational_quadratic",
            Self::Linear => "linear",
        }
    }

    /// The hyperparameter that it has besides its length scale.
    pub fn extra(self) -> Option<&'static str> {
        match self {
            Self::Periodic => Some("period"),
            Self::RationalQuadratic => Some("alpha"),
            _ => None,
        }
    }

    fn nu(self) -> Option<f64> {
        let all = [(Self::Matern12, 0.5), (Self::Matern32, 1.5), (Self::Matern52, 2.5)];
        all.into_iter().find(|own| own.0 == self).map(|own| own.1)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Column {
    Name(String),
    Place(usize),
}

/// A kernel that is made of no others.
#[derive(Clone, Debug, PartialEq)]
pub struct Leaf {
    pub shape: Shape,
    /// One for each column, or one that they share. Empty until it is chosen, and for `linear`.
    pub length_scales: Vec<f64>,
    /// The value of [`Shape::extra`].
    pub extra: f64,
    pub columns: Option<Vec<Column>>,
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

/// What a hyperparameter does, as far as a search must know.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part {
    Length,
    Period,
    Alpha,
    Variance,
}

impl Kernel {
    /// Visits the hyperparameters that are not fixed. Gradients come in this order.
    pub fn visit_free(&mut self, visit: &mut impl FnMut(Part, &mut f64)) {
        match self {
            Self::Leaf(leaf) => {
                if !leaf.has_fixed_length {
                    leaf.length_scales.iter_mut().for_each(|own| visit(Part::Length, own));
                }
                if leaf.shape.extra().is_some() && !leaf.has_fixed_extra {
                    let part =
                        if leaf.shape == Shape::Periodic { Part::Period } else { Part::Alpha };
                    visit(part, &mut leaf.extra);
                }
            }
            Self::Scale { kernel, variance, is_fixed } => {
                if !*is_fixed {
                    visit(Part::Variance, variance);
                }
                kernel.visit_free(visit);
            }
            Self::Sum(all) | Self::Product(all) => {
                all.iter_mut().for_each(|own| own.visit_free(visit));
            }
        }
    }

    pub fn free(&self) -> Vec<(Part, f64)> {
        let mut all = Vec::new();
        self.clone().visit_free(&mut |part, value| all.push((part, *value)));
        all
    }

    pub fn leaves(&self) -> Vec<&Leaf> {
        match self {
            Self::Leaf(leaf) => vec![leaf],
            Self::Scale { kernel, .. } => kernel.leaves(),
            Self::Sum(all) | Self::Product(all) => all.iter().flat_map(Self::leaves).collect(),
        }
    }

    /// The number of products that it is a sum of.
    fn terms(&self) -> usize {
        match self {
            Self::Leaf(_) => 1,
            Self::Scale { kernel, .. } => kernel.terms(),
            Self::Sum(all) => all.iter().map(Self::terms).fold(0, usize::saturating_add),
            Self::Product(all) => all.iter().map(Self::terms).fold(1, usize::saturating_mul),
        }
    }
}

impl fmt::Display for Leaf {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut all = Vec::new();
        match &self.length_scales[..] {
            [] => {}
            [shared] => all.push(format!("length_scale={shared:?}")),
            each => all.push(format!("length_scale={each:?}")),
        }
        all.extend(self.shape.nu().map(|nu| format!("nu={nu}")));
        all.extend(self.shape.extra().map(|name| format!("{name}={:?}", self.extra)));
        if let Some(columns) = &self.columns {
            let spell = |column: &Column| match column {
                Column::Name(name) => json!(name).to_string(),
                Column::Place(place) => place.to_string(),
            };
            let columns: Vec<_> = columns.iter().map(spell).collect();
            all.push(format!("columns=[{}]", columns.join(", ")));
        }
        match (self.has_fixed_length, self.shape.extra().map(|name| (name, self.has_fixed_extra))) {
            (true, None | Some((_, true))) => all.push("fixed=true".to_owned()),
            (true, _) => all.push("fixed=[\"length_scale\"]".to_owned()),
            (false, Some((name, true))) => all.push(format!("fixed=[\"{name}\"]")),
            (false, _) => {}
        }
        write!(formatter, "{}({})", self.shape.name(), all.join(", "))
    }
}

/// An expression that parses back to the very same kernel.
impl fmt::Display for Kernel {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let join = |all: &[Self], sign: &str| {
            let spell = |own: &Self| match (self, own) {
                (_, Self::Sum(_)) | (Self::Product(_), Self::Product(_)) => format!("({own})"),
                _ => own.to_string(),
            };
            all.iter().map(spell).collect::<Vec<_>>().join(sign)
        };
        match self {
            Self::Leaf(leaf) => leaf.fmt(formatter),
            Self::Scale { kernel, variance, is_fixed } => {
                let fixed = if *is_fixed { ", fixed=true" } else { "" };
                write!(formatter, "scale({kernel}, variance={variance:?}{fixed})")
            }
            Self::Sum(all) => formatter.write_str(&join(all, " + ")),
            Self::Product(all) => formatter.write_str(&join(all, " * ")),
        }
    }
}
