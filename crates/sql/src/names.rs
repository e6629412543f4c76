//! Quotes the names of tables and columns, and refuses those that a database cannot tell apart.

use std::collections::HashMap;

use tabmill_base::text::quoted;
use tabmill_base::{Error, Result};

use crate::dialect::Dialect;

/// PostgreSQL cuts every name to this length.
const POSTGRES_NAME_BYTES: usize = 63;

pub fn identifier(dialect: Dialect, name: &str) -> Result<String> {
    if name.contains('\0') || (name.is_empty() && dialect != Dialect::Sqlite) {
        return Err(Error::parameter(format!(
            "{dialect} cannot have the name {}. Rename that column or class, and fit again",
            quoted(name)
        )));
    }
    Ok(format!("\"{}\"", name.replace('"', "\"\"")))
}

/// Quotes each part of a name such as `sales.orders`. A part that has a dot is given in quotes.
pub fn table(dialect: Dialect, name: &str) -> Result<String> {
    let mut parts = Vec::new();
    let mut rest = Some(name);
    while let Some(text) = rest {
        let (part, after) = quoted_part(text).unwrap_or_else(|| match text.split_once('.') {
            Some((part, after)) => (part.to_owned(), Some(after)),
            None => (text.to_owned(), None),
        });
        if part.is_empty() || part.contains('\0') {
            return Err(Error::parameter(format!(
                "{} is not the name of a table. Give one such as orders, sales.orders or \"orders.2024\"",
                quoted(name)
            )));
        }
        parts.push(identifier(dialect, &part)?);
        rest = after;
    }
    Ok(parts.join("."))
}

/// The first part of `name` if it is in double quotes, and what follows the dot after it.
fn quoted_part(name: &str) -> Option<(String, Option<&str>)> {
    let mut rest = name.strip_prefix('"')?;
    let mut part = String::new();
    loop {
        let (text, after) = rest.split_once('"')?;
        part.push_str(text);
        match after.strip_prefix('"') {
            Some(more) => rest = more,
            None if after.is_empty() => return Some((part, None)),
            None => return Some((part, Some(after.strip_prefix('.')?))),
        }
        part.push('"');
    }
}

/// Fails if the database takes two different `names` for one.
pub fn check_distinct<'n>(dialect: Dialect, names: impl Iterator<Item = &'n str>) -> Result<()> {
    let mut seen = HashMap::new();
    for name in names {
        let (key, cause) = match dialect {
            Dialect::Postgres => (
                name[..name.floor_char_boundary(POSTGRES_NAME_BYTES)].to_owned(),
                "reads only the first 63 bytes of a name",
            ),
            _ => (name.to_ascii_lowercase(), "ignores the case of a name"),
        };
        if let Some(other) = seen.insert(key, name).filter(|&other| other != name) {
            return Err(Error::parameter(format!(
                "{dialect} {cause}, so it cannot tell the columns {} and {} apart. Rename one, and \
                 fit again",
                quoted(other),
                quoted(name)
            )));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_is_split_at_dots_outside_quotes() {
        let written = |name| table(Dialect::DuckDb, name).ok();
        assert_eq!(written("a.b c").unwrap(), r#""a"."b c""#);
        assert_eq!(written(r#""a.""b".c"#).unwrap(), r#""a.""b"."c""#);
        assert_eq!(written(r#""a"; --"#).unwrap(), r#""""a""; --""#);
        assert_eq!(["", "a.", ".a", r#""""#].map(written), [None, None, None, None]);
    }
}
