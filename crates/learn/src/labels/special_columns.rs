//! The columns that are not features.

/// The target, weight and other non-feature columns of a table. `T` is a column or its name.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct SpecialColumns<T> {
    /// One or more target columns.
    pub targets: Vec<T>,
    /// The sample weight. Rows of weight 0 are left out.
    pub weight: Option<T>,
    /// One baseline column for each output, or the exposure column, or none.
    pub baseline: Vec<T>,
    /// In survival, whether the event was observed.
    pub event: Option<T>,
    /// In ranking, the query.
    pub query: Option<T>,
    /// Rows that share a value here are held out together.
    pub group: Option<T>,
    /// The variance of each row's noise.
    pub noise: Option<T>,
}

impl<T> SpecialColumns<T> {
    /// A single target, and no other column.
    pub fn from_target(target: T) -> Self {
        Self {
            targets: vec![target],
            weight: None,
            baseline: vec![],
            event: None,
            query: None,
            group: None,
            noise: None,
        }
    }

    /// Each column, with its purpose in words for error messages.
    pub fn iter(&self) -> impl Iterator<Item = (&T, &'static str)> {
        let purposes = [
            (&self.targets[..], "as the target"),
            (self.weight.as_slice(), "as the weight"),
            (&self.baseline, "as a baseline or exposure"),
            (self.event.as_slice(), "as the event"),
            (self.query.as_slice(), "as the query"),
            (self.group.as_slice(), "as the group"),
            (self.noise.as_slice(), "as the noise"),
        ];
        purposes
            .into_iter()
            .flat_map(|(columns, purpose)| columns.iter().map(move |column| (column, purpose)))
    }

    /// All columns, in the order of [`Self::iter`].
    pub fn into_vec(self) -> Vec<T> {
        let Self { targets, weight, baseline, event, query, group, noise } = self;
        targets
            .into_iter()
            .chain(weight)
            .chain(baseline)
            .chain(event)
            .chain(query)
            .chain(group)
            .chain(noise)
            .collect()
    }

    /// The same layout holding other `values`, which are in the order of [`Self::iter`].
    pub fn with_values<U>(&self, values: Vec<U>) -> SpecialColumns<U> {
        let values = &mut values.into_iter();
        SpecialColumns {
            targets: values.take(self.targets.len()).collect(),
            weight: self.weight.as_ref().and_then(|_| values.next()),
            baseline: values.take(self.baseline.len()).collect(),
            event: self.event.as_ref().and_then(|_| values.next()),
            query: self.query.as_ref().and_then(|_| values.next()),
            group: self.group.as_ref().and_then(|_| values.next()),
            noise: self.noise.as_ref().and_then(|_| values.next()),
        }
    }
}
