//! Parses times, as logs write them and as an operator types them. A time without a zone is taken
//! to be in this machine's zone.

use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::strtime;
use jiff::{SignedDuration, Span, Timestamp, ZonedDateTime};

/// The length of a time of day, such as `09:00:01`.
const CLOCK: usize = 8;
/// A log's zone may be ahead of ours, so a time up to this far in the future still counts as past.
const LEEWAY: SignedDuration = SignedDuration::from_hours(26);
/// `ausearch -i` writes the date in its locale's format. The first of these formats that gives a
/// date in the past is used.
const AUSEARCH_DATES: [&str; 5] = ["%m/%d/%y", "%d/%m/%y", "%m/%d/%Y", "%d/%m/%Y", "%d.%m.%Y"];
/// How many years back to try for a date without a year. The last 29 February can be this long ago.
const LEAP_YEARS_APART: i16 = 8;

/// What `--since` means by `text`.
pub fn moment(text: &str, now: &ZonedDateTime) -> Option<Timestamp> {
    let text = text.trim();
    let local = |time: DateTime| time.to_zoned_datetime(now.time_zone().clone()).ok();
    let ago = |span: Span| now.checked_sub(span.abs()).ok();
    let latest = |clock: Time| {
        let day = if clock <= now.time() { now.date() } else { now.date().yesterday().ok()? };
        Some(day.to_datetime(clock))
    };
    let moment = match text {
        "today" => local(now.date().into()),
        "yesterday" => local(now.date().yesterday().ok()?.into()),
        // A bare number is refused: `10` could be an hour of the day, ten seconds or ten minutes.
        _ if text.bytes().all(|byte| byte.is_ascii_digit()) => None,
        _ => {
            if let Ok(exact) = text.parse() {
                return Some(exact);
            }
            (text.parse().ok().and_then(local))
                .or_else(|| local(latest(text.parse().ok()?)?))
                .or_else(|| ago(text.parse().ok()?))
        }
    };
    moment.map(|moment| moment.timestamp())
}

/// The time of the denial that follows `lead`.
pub fn of_record(lead: &[u8], now: &ZonedDateTime) -> Option<Timestamp> {
    let lead = String::from_utf8_lossy(lead);
    // Everything up to the last `tclass=` belongs to the previous record.
    let lead = lead.rsplit("tclass=").next()?;
    let stamp = || {
        let (number, _serial) = lead.rsplit_once("audit(")?.1.split_once(':')?;
        let (seconds, _milliseconds) = number.rsplit_once('.')?;
        Timestamp::from_second(seconds.trim_start_matches('[').parse().ok()?).ok()
    };
    stamp().or_else(|| at_clock(lead, clocks(lead.as_bytes()).next_back()?, now))
}

/// The first time in a line of a log, or when an event in JSON last happened.
pub fn of_line(line: &str, now: &ZonedDateTime) -> Option<Timestamp> {
    let line = line.split_once("\"lastTimestamp\":\"").map_or(line, |(_, rest)| rest);
    at_clock(line, clocks(line.as_bytes()).next()?, now)
}

/// The offset of each `HH:MM:SS` in `text`.
pub fn clocks(text: &[u8]) -> impl DoubleEndedIterator<Item = usize> {
    let is_clock = move |&at: &usize| {
        let fits = |(byte, shape): (&u8, &u8)| {
            if *shape == b':' { byte == shape } else { byte.is_ascii_digit() }
        };
        text.get(at..at + CLOCK).is_some_and(|clock| clock.iter().zip(b"00:00:00").all(fits))
    };
    memchr::memchr_iter(b':', text).filter_map(|colon| colon.checked_sub(2)).filter(is_clock)
}

fn at_clock(text: &str, at: usize, now: &ZonedDateTime) -> Option<Timestamp> {
    let clock: Time = text[at..at + CLOCK].parse().ok()?;
    // A wrapped line may have lost the space between the date and the time.
    let before = text[..at].trim_end_matches([' ', 'T']);
    let ending = |length| before.get(before.len().checked_sub(length)?..);
    let local =
        |date: Date| date.to_datetime(clock).to_zoned_datetime(now.time_zone().clone()).ok();
    if let Some(date) = ending("2026-03-04".len()).and_then(|date| date.parse::<Date>().ok()) {
        let rest = text[at + CLOCK..].trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
        let zone = rest.split_whitespace().next().unwrap_or_default();
        let is_of_an_offset = |c: &char| c.is_ascii_digit() || ":+-Z".contains(*c);
        let offset: String = zone.chars().take_while(is_of_an_offset).collect();
        let offset =
            if ["UTC", "GMT"].contains(&zone) { "Z" } else { offset.trim_end_matches(':') };
        if offset.starts_with(['+', '-', 'Z'])
            && let Ok(exact) = format!("{date}T{clock}{offset}").parse()
        {
            return Some(exact);
        }
        // One abbreviation can stand for several zones, so only this machine's own is accepted.
        let is_ours = |time: &ZonedDateTime| time.strftime("%Z").to_string() == zone;
        let time = local(date).filter(|time| !is_an_abbreviation(zone) || is_ours(time));
        return Some(time?.timestamp());
    }

    let last_word = before.rsplit([' ', '(']).next()?;
    let whole = AUSEARCH_DATES.iter().filter_map(|form| Date::strptime(form, last_word).ok());
    // Syslog's `Mar  4` and klog's `E0304` have no year.
    let day = |form, length| strtime::parse(form, ending(length)?).ok();
    let day = day("%b %e", 6).or_else(|| day("%b %e", 5)).or_else(|| day("%m%d", 4));
    let years = (now.year() - LEAP_YEARS_APART..=now.year() + 1).rev();
    let yearless =
        years.filter_map(|year| Date::new(year, day.as_ref()?.month()?, day.as_ref()?.day()?).ok());
    let times = whole.chain(yearless).filter_map(local).map(|time| time.timestamp());
    let is_past = |time: &Timestamp| time.duration_since(now.timestamp()) < LEEWAY;
    times.filter(|time| *time > Timestamp::UNIX_EPOCH).find(is_past)
}

/// Whether `word` looks like a zone's abbreviation, such as `EST` or `CEST`.
fn is_an_abbreviation(word: &str) -> bool {
    matches!(word.len(), 3 | 4)
        && word.ends_with('T')
        && word.bytes().all(|b| b.is_ascii_uppercase())
}

#[cfg(test)]
mod tests {
    use jiff::tz::{TimeZone, offset};

    use super::*;

    fn now() -> ZonedDateTime {
        at("2026-03-10T12:00:00Z").unwrap().to_zoned_datetime(TimeZone::fixed(offset(2)))
    }

    fn at(time: &str) -> Option<Timestamp> {
        time.parse().ok()
    }

    #[test]
    fn each_log_has_its_own_way_to_tell_the_time() {
        for (lead, time) in [
            ("type=AVC msg=audit(1700000000.123:456): avc:  ", "2023-11-14T22:13:20Z"),
            ("Mar 04 09:00:01 n1 kernel: audit: type=1400 audit(60.1:2): ", "1970-01-01T00:01:00Z"),
            ("type=AVC msg=audit(03/04/26 09:00:01.123:456) : avc:  ", "2026-03-04T07:00:01Z"),
            ("type=AVC msg=audit(14/11/2023 09:00:01.123:456) : avc:  ", "2023-11-14T07:00:01Z"),
            ("type=AVC msg=audit(04.03.2026 09:00:01.123:456) : avc:  ", "2026-03-04T07:00:01Z"),
            ("permissive=0Mar  4 09:00:01 n1 audit[1]: AVC avc:  ", "2026-03-04T07:00:01Z"),
            ("Dec 24 09:00:01 n1 audit[1]: AVC avc:  ", "2025-12-24T07:00:01Z"),
            ("2026-03-04T09:00:01+0100 n1 audit[1]: AVC avc:  ", "2026-03-04T08:00:01Z"),
            ("2026-03-04T09:00:01+01:00 n1 audit[1]: AVC avc:  ", "2026-03-04T08:00:01Z"),
            ("2026-03-04 09:00:01 n1 audit[1]: AVC avc:  ", "2026-03-04T07:00:01Z"),
            ("2026-03-04 09:00:01.5 -0500 n1 audit[1]: AVC avc:  ", "2026-03-04T14:00:01Z"),
            ("Wed 2026-03-04 09:00:01 UTC n1 audit[1]: AVC avc:  ", "2026-03-04T09:00:01Z"),
            ("Wed 2026-03-04 09:00:01 EST n1 audit[1]: AVC avc:  ", "none"),
            ("audit(1.0:1): tclass=file permissive=0avc:  ", "none"),
            ("é 99:99:99 avc:  ", "none"),
        ] {
            assert_eq!(of_record(lead.as_bytes(), &now()), at(time), "{lead}");
        }
        assert_eq!(of_line("E0304 09:00:01.000 20 a.go:2]", &now()), at("2026-03-04T07:00:01Z"));
        let event =
            r#"{"firstTimestamp":"2026-03-01T09:00:00Z","lastTimestamp":"2026-03-04T09:00:00Z"}"#;
        assert_eq!(of_line(event, &now()), at("2026-03-04T09:00:00Z"));
    }

    #[test]
    fn since_is_a_time_ago_or_a_moment() {
        for (text, time) in [
            ("10m", "2026-03-10T11:50:00Z"),
            ("-1h30m", "2026-03-10T10:30:00Z"),
            ("2 days ago", "2026-03-08T12:00:00Z"),
            ("today", "2026-03-09T22:00:00Z"),
            ("yesterday", "2026-03-08T22:00:00Z"),
            ("09:00", "2026-03-10T07:00:00Z"),
            ("23:00", "2026-03-09T21:00:00Z"),
            ("2026-03-04", "2026-03-03T22:00:00Z"),
            ("2026-03-04 09:00", "2026-03-04T07:00:00Z"),
            ("2026-03-04T09:00:00Z", "2026-03-04T09:00:00Z"),
            ("10", "none"),
            ("", "none"),
            ("03/04/26", "none"),
            ("2026-02-30", "none"),
        ] {
            assert_eq!(moment(text, &now()), at(time), "{text}");
        }
    }
}
