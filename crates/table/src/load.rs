//! Reads a whole file into a table, with the default options.

use std::path::Path;

use tabmill_base::{Context, Result, Silent, catch_panic};

use crate::parse::NotationResolver;
use crate::read::{ReadAs, ReadJob, ReadOptions, Source};
use crate::{Storage, Table};

impl Table<'static> {
    /// Reads a file in any format that training takes.
    ///
    /// # Errors
    /// If the file cannot be opened, or is not a table.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let context = Context::new(None, &Silent)?;
        let options = ReadOptions::default();
        let wants = |names: &[String]| vec![ReadAs::Any.into(); names.len()];
        let job = ReadJob {
            options: &options,
            requests: &wants,
            target: None,
            features: &[],
            keeps_empty_rows: false,
            budget: None,
        };
        catch_panic(|| {
            let source = Source::open(path.as_ref())?;
            let read =
                source.whole(&job, &Storage::Memory, &mut NotationResolver::default(), &context);
            read.map(|(table, _)| table).map_err(|error| error.within(path.as_ref().display()))
        })
    }
}
