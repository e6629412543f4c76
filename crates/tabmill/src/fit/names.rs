//! Options that name a column in another case, or with other outer spaces, than the table does.

use std::collections::{BTreeMap, HashMap};

use serde_json::Value;
use tabmill_table::Encoder;

use crate::{Cv, FitOptions};

/// The parameters whose strings are the names of columns.
const COLUMN_PARAMETERS: [&str; 2] = [".interaction_cst", ".interactions"];

/// Calls `visit` with each name of a column in the options, which it may change.
fn visit_names(options: &mut FitOptions, visit: &mut dyn FnMut(&mut String)) {
    fn keys<T>(by_name: &mut BTreeMap<String, T>, visit: &mut dyn FnMut(&mut String)) {
        for (mut name, value) in std::mem::take(by_name) {
            visit(&mut name);
            by_name.insert(name, value);
        }
    }
    fn strings(value: &mut Value, visit: &mut dyn FnMut(&mut String)) {
        match value {
            Value::String(name) => visit(name),
            Value::Array(items) => items.iter_mut().for_each(|item| strings(item, visit)),
            _ => {}
        }
    }
    let FitOptions {
        target,
        baseline,
        drop,
        series,
        weight,
        group,
        exposure,
        query,
        event,
        noise,
        order_by,
        ..
    } = options;
    let lists = [target, baseline, drop, series].into_iter().flatten();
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
            strings(value, visit);
        }
    }
}

/// Matches the names in the options with those of a table, as a model matches its features' names.
pub fn matcher(options: &FitOptions) -> Encoder {
    let mut names = Vec::new();
    visit_names(&mut options.clone(), &mut |name| names.push(name.clone()));
    Encoder::for_names(names)
}

/// The options with each name spelled as among the `present` ones; `None` if they already are.
pub fn respelled<'n>(
    options: &FitOptions,
    present: impl Iterator<Item = &'n str>,
) -> Option<FitOptions> {
    let matcher = matcher(options);
    let spellings: HashMap<&str, &str> = matcher.inexact_matches(present);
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
