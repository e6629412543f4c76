//! A cursor that parses the parts of a date or a time from left to right.

/// One number of a date or a time.
#[derive(Clone, Copy)]
pub(super) struct DatePart {
    pub value: i64,
    /// How many digits it was written with; 0 for a month that was given by name.
    pub digits: usize,
}

impl DatePart {
    /// Its value as the digits after a decimal mark.
    pub fn as_fraction(self) -> f64 {
        self.value as f64 / 10_i64.pow(self.digits as u32) as f64
    }
}

/// A number of seconds, split so that the integer part stays exact.
#[derive(Clone, Copy, Default)]
pub(super) struct Seconds {
    pub integer: i64,
    pub fraction: f64,
}

/// The bytes that are not yet parsed.
#[derive(Clone, Copy)]
pub(super) struct Cursor<'t>(pub &'t [u8]);

impl<'t> Cursor<'t> {
    pub fn take_while(&mut self, predicate: impl Fn(&u8) -> bool) -> &'t [u8] {
        let (run, rest) = self.0.split_at(self.0.iter().take_while(|byte| predicate(byte)).count());
        self.0 = rest;
        run
    }

    /// Consumes `word` if it comes next, in any case.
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

    pub fn separators(&mut self) -> &'t [u8] {
        self.take_while(|byte| matches!(byte, b' ' | b',' | b'-' | b'.' | b'/'))
    }

    pub fn digits(&mut self) -> Option<DatePart> {
        let digits =
            Some(self.take_while(u8::is_ascii_digit)).filter(|run| (1..=9).contains(&run.len()))?;
        let value = digits.iter().fold(0, |sum, digit| sum * 10 + i64::from(digit - b'0'));
        Some(DatePart { value, digits: digits.len() })
    }

    /// Consumes a word of three or more letters that begins one of `names`, and returns its index.
    pub fn match_name(&mut self, names: &[&str]) -> Option<usize> {
        let mut rest = *self;
        let word = Some(rest.take_while(u8::is_ascii_alphabetic)).filter(|word| word.len() >= 3)?;
        let begins = |name: &&str| {
            name.as_bytes().get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word))
        };
        names.iter().position(begins).inspect(|_| *self = rest)
    }

    /// Consumes two digits from `00` to `59`.
    pub fn sixtieths(&mut self) -> Option<i64> {
        self.digits().filter(|part| part.digits == 2 && part.value < 60).map(|part| part.value)
    }

    /// Consumes what follows the hours of a time: `:45` or `:45:30.5`.
    pub fn minutes(&mut self) -> Option<Seconds> {
        let minute = self.skip(":").then(|| self.sixtieths())??;
        let mut seconds = Seconds { integer: minute * 60, fraction: 0.0 };
        if self.skip(":") {
            seconds.integer += self.sixtieths()?;
            if self.skip(".") || self.skip(",") {
                seconds.fraction = self.digits()?.as_fraction();
            }
        }
        Some(seconds)
    }

    /// Consumes a time of day, such as `13:45` or `1:45 PM`, as seconds since midnight.
    pub fn time_of_day(&mut self) -> Option<Seconds> {
        let mut hour = self.digits().filter(|hour| hour.value < 24 && hour.digits <= 2)?.value;
        let minutes = self.minutes()?;
        let _ = self.skip(" ") || self.skip("\u{202f}");
        if let Some(half) = ["am", "pm"].into_iter().position(|half| self.skip_word(half)) {
            hour = (hour <= 12).then_some(hour % 12 + 12 * half as i64)?;
        }
        Some(Seconds { integer: hour * 3600 + minutes.integer, ..minutes })
    }
}
