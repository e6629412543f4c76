//! Reading the pieces of a date or a time, from left to right.

/// A number and how many digits it has; a month's name has none.
pub(super) type Part = (i64, usize);

/// Whole seconds, and the fraction of one.
#[derive(Clone, Copy, Default)]
pub(super) struct Seconds {
    pub whole: i64,
    pub fraction: f64,
}

/// The text that is left.
#[derive(Clone, Copy)]
pub(super) struct Cursor<'t>(pub &'t [u8]);

impl<'t> Cursor<'t> {
    pub fn run(&mut self, belongs: impl Fn(&u8) -> bool) -> &'t [u8] {
        let (run, rest) = self.0.split_at(self.0.iter().take_while(|byte| belongs(byte)).count());
        self.0 = rest;
        run
    }

    pub fn skip(&mut self, word: &str) -> bool {
        let found =
            self.0.get(..word.len()).is_some_and(|s| s.eq_ignore_ascii_case(word.as_bytes()));
        self.0 = &self.0[if found { word.len() } else { 0 }..];
        found
    }

    /// Like [`Self::skip`], unless further letters follow.
    fn skip_word(&mut self, word: &str) -> bool {
        !self.0.get(word.len()).is_some_and(u8::is_ascii_alphabetic) && self.skip(word)
    }

    pub fn marks(&mut self) -> &'t [u8] {
        self.run(|byte| matches!(byte, b' ' | b',' | b'-' | b'.' | b'/'))
    }

    pub fn digits(&mut self) -> Option<Part> {
        let digits =
            Some(self.run(u8::is_ascii_digit)).filter(|run| (1..=9).contains(&run.len()))?;
        Some((digits.iter().fold(0, |sum, digit| sum * 10 + i64::from(digit - b'0')), digits.len()))
    }

    /// The position of the name of which three or more letters come next.
    pub fn name(&mut self, names: &[&str]) -> Option<usize> {
        let mut rest = *self;
        let word = Some(rest.run(u8::is_ascii_alphabetic)).filter(|word| word.len() >= 3)?;
        let begins = |name: &&str| {
            name.as_bytes().get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word))
        };
        names.iter().position(begins).inspect(|_| *self = rest)
    }

    pub fn sixtieths(&mut self) -> Option<i64> {
        self.digits().filter(|&(number, digits)| digits == 2 && number < 60).map(|part| part.0)
    }

    /// What follows the hours of a time: `:45` or `:45:30.5`.
    pub fn minutes(&mut self) -> Option<Seconds> {
        let minute = self.skip(":").then(|| self.sixtieths())??;
        let mut found = Seconds { whole: minute * 60, fraction: 0.0 };
        if self.skip(":") {
            found.whole += self.sixtieths()?;
            if self.skip(".") || self.skip(",") {
                let (ticks, digits) = self.digits()?;
                found.fraction = ticks as f64 / 10_i64.pow(digits as u32) as f64;
            }
        }
        Some(found)
    }

    /// A time of day, since midnight.
    pub fn clock(&mut self) -> Option<Seconds> {
        let (mut hour, _) = self.digits().filter(|&(hour, digits)| hour < 24 && digits <= 2)?;
        let minutes = self.minutes()?;
        let _ = self.skip(" ") || self.skip("\u{202f}");
        if let Some(half) = ["am", "pm"].into_iter().position(|half| self.skip_word(half)) {
            hour = (hour <= 12).then_some(hour % 12 + 12 * half as i64)?;
        }
        Some(Seconds { whole: hour * 3600 + minutes.whole, ..minutes })
    }
}
