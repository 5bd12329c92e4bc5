//! Dates as people type them. Each names a span: a year, a month, a day or a moment.

use chrono::{DateTime, Datelike, Month, Months, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta};
use lakemirror_engine::Time;
use lakemirror_engine::history::parse_digits;

const FORMS: &str = "write it as 2026-03, 2026-03-01, \"March 2026\", \"2026-03-01 14:30\", \
    yesterday, \"3 days ago\", 7d or an instant's digits";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub start: Time,
    /// The first moment after it.
    pub end: Time,
}

#[derive(Clone, Copy)]
enum Unit {
    Fixed(TimeDelta),
    Months(u32),
}

const MILLISECOND: Unit = Unit::Fixed(TimeDelta::milliseconds(1));
const SECOND: Unit = Unit::Fixed(TimeDelta::seconds(1));
const MINUTE: Unit = Unit::Fixed(TimeDelta::minutes(1));
const HOUR: Unit = Unit::Fixed(TimeDelta::hours(1));
const DAY: Unit = Unit::Fixed(TimeDelta::days(1));
const WEEK: Unit = Unit::Fixed(TimeDelta::weeks(1));
const MONTH: Unit = Unit::Months(1);
const YEAR: Unit = Unit::Months(12);

impl Unit {
    fn named(name: &str) -> Option<Self> {
        Some(match name {
            "s" | "sec" | "secs" | "second" | "seconds" => SECOND,
            "m" | "min" | "mins" | "minute" | "minutes" => MINUTE,
            "h" | "hr" | "hrs" | "hour" | "hours" => HOUR,
            "d" | "day" | "days" => DAY,
            "w" | "week" | "weeks" => WEEK,
            "mo" | "month" | "months" => MONTH,
            "y" | "year" | "years" => YEAR,
            _ => return None,
        })
    }

    fn from(self, start: Time) -> Option<Span> {
        let end = match self {
            Self::Fixed(length) => start.checked_add_signed(length),
            Self::Months(months) => start.checked_add_months(Months::new(months)),
        }?;
        Some(Span { start, end })
    }

    fn before(self, time: Time, count: u32) -> Option<Time> {
        match self {
            Self::Fixed(it) => time.checked_sub_signed(it.checked_mul(count.try_into().ok()?)?),
            Self::Months(it) => time.checked_sub_months(Months::new(it.checked_mul(count)?)),
        }
    }
}

/// The error says how to write it instead.
pub fn parse(text: &str, now: Time) -> Result<Span, String> {
    let text = text.trim().to_lowercase();
    let span = digits(&text)
        .or_else(|| relative(&text, now))
        .or_else(|| with_time(&text.to_uppercase()));
    match span {
        Some(span) => Ok(span),
        None => calendar(&text, now)?.ok_or_else(|| FORMS.to_owned()),
    }
}

/// An instant's digits, or their start.
fn digits(text: &str) -> Option<Span> {
    let unit = match text.len() {
        4 => YEAR,
        6 => MONTH,
        8 => DAY,
        10 => HOUR,
        12 => MINUTE,
        14 => SECOND,
        17 | 20 => MILLISECOND,
        _ => return None,
    };
    let rest = "00000101000000".get(text.len()..).unwrap_or_default();
    let start = parse_digits(&format!("{text}{rest}"))?;
    // Seconds since 1970 and dates written day first would pass for other centuries.
    unit.from(start)
        .filter(|_| (1970..3000).contains(&start.year()))
}

fn relative(text: &str, now: Time) -> Option<Span> {
    let today = now.date_naive();
    let words: Vec<&str> = text.split_whitespace().collect();
    match words[..] {
        ["now"] => MILLISECOND.from(now),
        ["today"] => DAY.from(midnight(today)),
        ["yesterday"] => DAY.from(midnight(today.pred_opt()?)),
        [which @ ("this" | "last"), period] => {
            let (unit, first) = match period {
                "week" => (WEEK, today.week(chrono::Weekday::Mon).first_day()),
                "month" => (MONTH, today.with_day(1)?),
                "year" => (YEAR, today.with_ordinal(1)?),
                _ => return None,
            };
            unit.from(unit.before(midnight(first), (which == "last").into())?)
        }
        _ => {
            let length = text.strip_suffix("ago").unwrap_or(text).trim();
            let (count, unit) = match length.split_once(' ') {
                Some(("a" | "an", unit)) => ("1", unit),
                _ => length.split_at(length.find(|c: char| !c.is_ascii_digit())?),
            };
            MILLISECOND.from(Unit::named(unit.trim())?.before(now, count.parse().ok()?)?)
        }
    }
}

/// ISO 8601 to the minute or finer, with a space or a `T`, and with or without a zone.
fn with_time(text: &str) -> Option<Span> {
    let text = text
        .strip_suffix(" UTC")
        .unwrap_or(text)
        .replacen(' ', "T", 1);
    let forms = [
        ("%FT%R", MINUTE),
        ("%FT%T", SECOND),
        ("%FT%T%.f", MILLISECOND),
    ];
    forms.into_iter().find_map(|(form, unit)| {
        let zoned = DateTime::parse_from_str(&text, &format!("{form} %#z")).map(|it| it.to_utc());
        let plain = |_| NaiveDateTime::parse_from_str(&text, form).map(|it| it.and_utc());
        unit.from(zoned.or_else(plain).ok().filter(|it| it.year() >= 1000)?)
    })
}

#[derive(Clone, Copy)]
enum Part {
    Year(i32),
    Month(u32),
    Number(u32),
}

impl Part {
    fn parse(word: &str) -> Option<Self> {
        let endings = ["st", "nd", "rd", "th"];
        let number = endings.iter().find_map(|it| word.strip_suffix(it));
        match (word.len(), number.unwrap_or(word).parse::<u16>()) {
            (4, Ok(year @ 1000..)) => Some(Self::Year(year.into())),
            (_, Ok(number)) => Some(Self::Number(number.into())),
            _ if word == "sept" => Some(Self::Month(9)),
            _ => Some(Self::Month(word.parse::<Month>().ok()?.number_from_month())),
        }
    }
}

fn calendar(text: &str, now: Time) -> Result<Option<Span>, String> {
    use Part::{Month, Number, Year};
    let words = text
        .split([' ', ',', '-', '/', '.'])
        .filter(|it| !it.is_empty());
    let Some(parts) = words.map(Part::parse).collect::<Option<Vec<_>>>() else {
        return Ok(None);
    };
    let date = NaiveDate::from_ymd_opt;
    let latest = |month, day| {
        let mut dates = (0..8).filter_map(|back| date(now.year() - back, month, day));
        dates.find(|date| *date <= now.date_naive())
    };
    let (unit, day) = match parts[..] {
        [Month(month)] => (MONTH, latest(month, 1)),
        [Month(month), Number(day)] | [Number(day), Month(month)] => (DAY, latest(month, day)),
        [Year(year), Month(month) | Number(month)] | [Month(month) | Number(month), Year(year)] => {
            (MONTH, date(year, month, 1))
        }
        [Year(year), Month(month) | Number(month), Number(day)]
        | [Month(month), Number(day), Year(year)]
        | [Number(day), Month(month), Year(year)] => (DAY, date(year, month, day)),
        [Number(a), Number(b), Year(year)] => match (date(year, a, b), date(year, b, a)) {
            (Some(one), Some(other)) if one != other => {
                let [one, other] = [one, other].map(|it| it.format("%F for %-d %B"));
                return Err(format!("it is ambiguous; write {one} or {other}"));
            }
            (one, other) => (DAY, one.or(other)),
        },
        _ => return Ok(None),
    };
    let day = day.ok_or_else(|| format!("there is no such date; {FORMS}"))?;
    Ok(unit.from(midnight(day)))
}

fn midnight(day: NaiveDate) -> Time {
    day.and_time(NaiveTime::MIN).and_utc()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<String, String> {
        let now = parse_digits("20260415123000").unwrap();
        let Span { start, end } = parse(text, now)?;
        let [start, end] = [start, end].map(|it| it.format("%F %T%.f"));
        Ok(format!("{start} to {end}").replace(" 00:00:00", ""))
    }

    #[test]
    fn each_way_to_write_a_date_names_its_whole_span() {
        let cases: &[(&str, &[&str])] = &[
            ("2026-01-01 to 2027-01-01", &["2026", "this year"]),
            (
                "2026-03-01 to 2026-04-01",
                &[
                    "2026-03",
                    "2026/3",
                    "03/2026",
                    "202603",
                    "March 2026",
                    " mar 2026 ",
                    "MARCH",
                    "last month",
                ],
            ),
            ("2025-12-01 to 2026-01-01", &["December"]),
            (
                "2026-03-01 to 2026-03-02",
                &[
                    "2026-03-01",
                    "2026/03/01",
                    "20260301",
                    "1 March 2026",
                    "March 1st, 2026",
                    "1 mar",
                ],
            ),
            (
                "2026-03-25 to 2026-03-26",
                &["25/03/2026", "3/25/2026", "25.3.2026"],
            ),
            ("2026-03-03 to 2026-03-04", &["03/03/2026"]),
            ("2025-08-21 to 2025-08-22", &["21st August"]),
            ("2026-04-14 to 2026-04-15", &["yesterday"]),
            ("2026-04-06 to 2026-04-13", &["last week"]),
            (
                "2026-04-08 12:30:00 to 2026-04-08 12:30:00.001",
                &["7d", "7 days ago", "a week ago", "168h"],
            ),
            (
                "2026-02-15 12:30:00 to 2026-02-15 12:30:00.001",
                &["2 months ago"],
            ),
            (
                "2026-03-01 14:30:00 to 2026-03-01 14:31:00",
                &[
                    "2026-03-01 14:30",
                    "2026-03-01T14:30Z",
                    "2026-03-01T16:30+02:00",
                ],
            ),
            (
                "2026-03-01 14:30:05 to 2026-03-01 14:30:06",
                &[
                    "2026-03-01T14:30:05",
                    "2026-03-01 14:30:05 UTC",
                    "2026-03-01 09:30:05 -0500",
                    "20260301143005",
                ],
            ),
            (
                "2026-03-01 14:30:05.250 to 2026-03-01 14:30:05.251",
                &[
                    "2026-03-01T14:30:05.25Z",
                    "20260301143005250",
                    "20260301143005250001",
                ],
            ),
        ];
        for (span, texts) in cases {
            for text in *texts {
                assert_eq!(read(text).as_deref(), Ok(*span), "{text}");
            }
        }
    }

    #[test]
    fn an_ambiguous_date_is_refused_with_both_readings() {
        let fix = "it is ambiguous; write 2026-01-02 for 2 January or 2026-02-01 for 1 February";
        assert_eq!(read("01/02/2026"), Err(fix.to_owned()));
    }

    #[test]
    fn what_is_no_date_is_refused() {
        let texts = [
            "",
            "soon",
            "2026-02-30",
            "2026-13",
            "1/2/26",
            "26-03-01 10:00",
            "7",
            "1772323200",
            "01022026",
            "4000000000 years ago",
            "éééé",
            "éé",
            "7 fortnights",
        ];
        for text in texts {
            assert!(read(text).unwrap_err().contains("write it as"), "{text}");
        }
    }
}
