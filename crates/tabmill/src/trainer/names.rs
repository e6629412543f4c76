//! Options that name a column in another case, or with other outer spaces, than the table does.

use std::collections::{BTreeMap, HashMap};

use serde_json::Value;
use tabmill_base::Result;
use tabmill_table::{Column, Encoder, Table};

use super::Trainer;
use crate::{Cv, FitOptions};

/// The parameters whose texts are the names of columns.
const COLUMN_PARAMETERS: [&str; 2] = [".interaction_cst", ".interactions"];

/// Shows `visit` each name of a column in the options, which it may change.
fn visit_names(options: &mut FitOptions, visit: &mut dyn FnMut(&mut String)) {
    fn keys<T>(by_name: &mut BTreeMap<String, T>, visit: &mut dyn FnMut(&mut String)) {
        for (mut name, value) in std::mem::take(by_name) {
            visit(&mut name);
            by_name.insert(name, value);
        }
    }
    fn texts(value: &mut Value, visit: &mut dyn FnMut(&mut String)) {
        match value {
            Value::String(name) => visit(name),
            Value::Array(items) => items.iter_mut().for_each(|item| texts(item, visit)),
            _ => {}
        }
    }
    let FitOptions {
        target,
        baseline,
        drop,
        weight,
        group,
        exposure,
        query,
        event,
        noise,
        order_by,
        ..
    } = options;
    let lists = [target, baseline, drop].into_iter().flatten();
    let singles = [weight, group, exposure, query, event, noise, order_by].into_iter().flatten();
    lists.chain(singles).for_each(&mut *visit);
    if let Some(Cv::Column(name)) = &mut options.cv {
        visit(name);
    }
    keys(&mut options.monotone, visit);
    keys(&mut options.roles, visit);
    keys(&mut options.categories, visit);
    keys(&mut options.metadata, visit);
    for (parameter, value) in &mut options.params {
        if COLUMN_PARAMETERS.iter().any(|name| parameter.ends_with(name)) {
            texts(value, visit);
        }
    }
}

/// Matches the names in the options with those of a table, as a model matches its own.
pub(super) fn matcher(options: &FitOptions) -> Encoder {
    let mut names = Vec::new();
    visit_names(&mut options.clone(), &mut |name| names.push(name.clone()));
    Encoder::of_names(names)
}

/// The options with each name as it is among `present`, unless they have that already.
pub(super) fn respelled<'n>(
    options: &FitOptions,
    present: impl Iterator<Item = &'n str>,
) -> Option<FitOptions> {
    let matcher = matcher(options);
    let spellings: HashMap<&str, &str> = matcher.respelled(present);
    (!spellings.is_empty()).then(|| {
        let mut options = options.clone();
        visit_names(&mut options, &mut |name| {
            if let Some(spelling) = spellings.get(name.as_str()) {
                *name = (*spelling).to_owned();
            }
        });
        options
    })
}

impl Trainer {
    /// The same trainer with the names as `table` spells them, unless it has those already.
    pub(super) fn for_table(&self, table: &Table<'_>) -> Result<Option<Self>> {
        let Some(options) = respelled(&self.options, table.columns().iter().map(Column::name))
        else {
            return Ok(None);
        };
        let mut trainer = Self::of(&options)?;
        trainer.aims.loss.clone_from(&self.aims.loss);
        Ok(Some(Self {
            custom_loss: self.custom_loss.clone(),
            most_rows: self.most_rows,
            ..trainer
        }))
    }
}
