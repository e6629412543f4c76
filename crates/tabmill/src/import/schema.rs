//! Makes the schema of an imported model, and turns the codes in its splits into levels.

use std::collections::{BTreeSet, HashMap, HashSet};

use tabmill_base::text::{count, listed, quoted, suggestion};
use tabmill_base::{Error, Note, Result};
use tabmill_table::parse::to_nfc;
use tabmill_table::{ColumnSchema, Label, Role, Schema};
use tabmill_trees::import::{Condition, SourceNode, SourceSplit};

use super::ImportOptions;
use super::source::{Categories, Feature, Source, damaged};

/// The name of each feature. One that has none is called as the column of an array is.
pub fn names(features: &[Feature], options: &ImportOptions) -> Result<Vec<String>> {
    let given = &options.feature_names;
    if ![0, features.len()].contains(&given.len()) {
        return Err(Error::parameter(format!(
            "feature_names has {}, and the model has {}. Give one for each, in the order of training",
            count(given.len(), "name"),
            count(features.len(), "feature")
        )));
    }
    let name = |(index, feature): (usize, &Feature)| match given.get(index).unwrap_or(&feature.name)
    {
        name if name.is_empty() => format!("x{index}"),
        name => name.clone(),
    };
    let names: Vec<String> = features.iter().enumerate().map(name).collect();
    match first_repeated(&names) {
        None => Ok(names),
        Some(name) => Err(Error::parameter(format!(
            "two features are called {}. Give distinct names (--feature-names, or feature_names=)",
            quoted(name)
        ))),
    }
}

/// LightGBM writes a name's spaces as underscores, and an option may have either.
fn is_same_name(one: &str, other: &str) -> bool {
    one == other || one.replace(' ', "_") == other
}

pub fn given_categories<'a>(options: &'a ImportOptions, name: &str) -> Option<&'a Vec<Label>> {
    let mut given = options.categories.iter();
    given.find(|(column, _)| is_same_name(column, name)).map(|(_, levels)| levels)
}

pub fn first_repeated(names: &[String]) -> Option<&String> {
    let mut seen = HashSet::new();
    names.iter().find(|name| !seen.insert(*name))
}

pub fn build(source: &mut Source, options: &ImportOptions) -> Result<Schema> {
    let names = names(&source.features, options)?;
    if names.is_empty() {
        return Err(damaged("it has no features"));
    }
    let is_known = |column: &&String| names.iter().any(|name| is_same_name(column, name));
    if let Some(column) = options.categories.keys().find(|column| !is_known(column)) {
        return Err(Error::parameter(format!(
            "categories names {}, which is not a feature. {}",
            quoted(column),
            suggestion(column, &names)
        )));
    }
    let mut sets: Vec<Vec<&mut Vec<u32>>> = names.iter().map(|_| Vec::new()).collect();
    for node in source.rounds.iter_mut().flatten().flatten() {
        if let SourceNode::Split(SourceSplit { feature, condition, .. }) = node
            && let (Some(sets), Condition::Among { levels, .. }) =
                (sets.get_mut(*feature), condition)
        {
            sets.push(levels);
        }
    }

    let mut columns = Vec::new();
    let mut coded = Vec::new();
    for ((feature, name), mut sets) in source.features.iter().zip(names).zip(sets) {
        let labels = match (given_categories(options, &name), &feature.categories) {
            (Some(labels), _) | (None, Categories::Labels(labels)) => {
                (0..).zip(labels.iter().cloned()).collect()
            }
            (None, Categories::Unreadable(reason)) => {
                return Err(Error::parameter(format!(
                    "the levels of column {} cannot be read, since {reason}. Give them in the \
                     order of their codes (--categories COLUMN=A,B, or categories=)",
                    quoted(name)
                )));
            }
            (None, Categories::Codes(codes)) => {
                coded.extend(feature.is_categorical.then(|| name.clone()));
                let in_splits = sets.iter().flat_map(|set| set.iter());
                let codes = codes.iter().chain(in_splits).filter(|_| feature.is_categorical);
                let codes: BTreeSet<u32> = codes.copied().collect();
                codes.into_iter().map(|code| (code, Label::Int(code.into()))).collect()
            }
        };
        columns.push(column(name, feature.is_categorical, labels, &mut sets)?);
    }
    if !coded.is_empty() {
        let message = format!(
            "the file has no levels for {}, so the model takes the integer codes that {} was given. \
             To pass the levels themselves, import with --categories, or categories=",
            listed(&coded),
            source.library
        );
        source.notes.push(Note::new("category_codes", message).with_count(coded.len()));
    }
    Ok(Schema::new(columns))
}

/// The schema of a column with these codes and labels. The codes in its `sets` become positions.
fn column(
    name: String,
    is_categorical: bool,
    mut labels: Vec<(u32, Label)>,
    sets: &mut [&mut Vec<u32>],
) -> Result<ColumnSchema> {
    if is_categorical {
        labels.sort_by(|a, b| a.1.order(&b.1));
    }
    let levels =
        Vec::from_iter(labels.iter().map(|(_, label)| to_nfc(&label.level()).into_owned()));
    let invalid = |cause: String| {
        Error::parameter(format!(
            "column {} {cause}. Give all of its levels once, in the order of their codes \
             (--categories COLUMN=A,B, or categories=)",
            quoted(&name)
        ))
    };
    if let Some(level) = first_repeated(&levels) {
        return Err(invalid(format!("has the level {} twice", quoted(level))));
    }
    let positions: HashMap<u32, u32> = labels.iter().map(|(code, _)| *code).zip(0..).collect();
    // A set on a numeric feature is reported with its tree.
    for code in sets.iter_mut().filter(|_| is_categorical).flat_map(|set| set.iter_mut()) {
        *code = *positions.get(code).ok_or_else(|| {
            invalid(format!("has {}, and a split on the code {code}", count(levels.len(), "level")))
        })?;
    }
    let mut column = ColumnSchema::numeric(name);
    if is_categorical {
        (column.role, column.levels) = (Role::Categorical, levels);
    } else {
        column.order = levels;
    }
    Ok(column)
}
