//! Lays a comparison out, for the terminal and as a page.

use std::io::{self, BufWriter, Write};

use itertools::Itertools;
use rocm_otel_model::Printable;

use super::{Change, Diff};
use crate::text::{Page, Table, units};

/// The terminal shows the significant changes up to the first number, and fills up to the second with others.
const MAX_SIGNIFICANT: usize = 20;
const MIN_ROWS: usize = 5;
const TITLES: [&str; 7] = [">before", ">after", ">change", ">%", ">calls before", ">calls after", "verdict"];
const TEMPLATE: &str = include_str!("page.html");
const COLOURS: &str = include_str!("../html/page/colours.css");

impl Change {
    fn verdict(&self) -> &'static str {
        match self.significant {
            false => "",
            true if self.before_calls == 0.0 => "new",
            true if self.after_calls == 0.0 => "gone",
            true if self.seconds() > 0.0 => "slower",
            true => "faster",
        }
    }

    fn cells(&self, has_calls: bool) -> [String; 8] {
        let (mark, sign) =
            (if self.estimated { "~" } else { "" }, if self.seconds() < 0.0 { "-" } else { "+" });
        let time = |sign: &str, seconds: f64| format!("{mark}{sign}{}", units::seconds(seconds.abs()));
        let share =
            (self.before_seconds > 0.0).then(|| units::percent(self.seconds().abs() / self.before_seconds));
        let calls = |calls: f64| match calls {
            _ if !has_calls => String::new(),
            _ if calls.fract() == 0.0 || calls >= 100.0 => units::count(calls),
            _ => format!("{calls:.2}"),
        };
        [
            if self.name.is_empty() { crate::terminal::OVERFLOW } else { &self.name }.to_owned(),
            time("", self.before_seconds),
            time("", self.after_seconds),
            time(sign, self.seconds()),
            share.map_or("-".to_owned(), |share| format!("{sign}{share}")),
            calls(self.before_calls),
            calls(self.after_calls),
            self.verdict().to_owned(),
        ]
    }
}

impl Diff {
    /// The heading of each list that has rows, the title of its names, whether it has calls, and its rows.
    fn sections(&self) -> impl Iterator<Item = (String, &str, bool, &[Change])> {
        let suffix = if self.per_step { ", for each step" } else { "" };
        let lists = [
            ("Kernels", "kernel", &self.kernels),
            ("Copies and fills", "name", &self.copies),
            ("GPU time by range", "range", &self.ranges),
            ("GPU time by line", "line", &self.lines),
        ];
        let lists =
            lists.map(|(heading, title, rows)| (format!("{heading}{suffix}"), title, true, &rows[..]));
        let steps = ("Mean duration of steps".to_owned(), "step", false, &self.steps[..]);
        [steps].into_iter().chain(lists).filter(|(.., rows)| !rows.is_empty())
    }

    fn conclusion(&self) -> String {
        let [_, before, after, _, share, ..] = self.total.cells(false);
        let subject = if self.per_step { "The GPU time of a step" } else { "GPU time" };
        let noise = if self.total.p_value <= super::significance::LEVEL { "more than" } else { "within the" };
        let changes = match self.sections().flat_map(|(.., rows)| rows).filter(|it| it.significant).count() {
            0 => "No change is significant.".to_owned(),
            1 => "1 change is significant.".to_owned(),
            count => format!("{} changes are significant.", units::count(count as f64)),
        };
        format!("{subject} went from {before} to {after} ({share}), which is {noise} noise. {changes}")
    }

    fn runs(&self) -> [String; 2] {
        [("Before", &self.before), ("After", &self.after)].map(|(title, side)| match side.steps {
            0 => format!("{title}: {}", side.path),
            steps => format!("{title}: {}, with {} steps", side.path, units::count(steps as f64)),
        })
    }

    fn notes(&self) -> impl Iterator<Item = String> {
        let is_estimated = self.sections().flat_map(|(.., rows)| rows).any(|it| it.estimated);
        let estimate = is_estimated.then(|| "~ marks an estimate from a sample of the work.".to_owned());
        let sides = [&self.before, &self.after].into_iter();
        estimate
            .into_iter()
            .chain(sides.flat_map(|side| side.caveats.iter().map(|it| format!("{}: {it}", side.path))))
    }

    /// Adds the largest changes and the conclusion to `page`.
    pub fn show(&self, page: &mut Page) {
        self.runs().iter().for_each(|line| page.plain(line));
        for (heading, title, has_calls, rows) in self.sections() {
            let shown = rows.iter().filter(|it| it.significant).count().clamp(MIN_ROWS, MAX_SIGNIFICANT);
            let mut table = Table::new(&[&[title][..], &TITLES].concat());
            rows.iter()
                .sorted_by_key(|it| !it.significant)
                .take(shown)
                .for_each(|it| table.row(it.cells(has_calls)));
            page.section(&heading, &table);
            crate::terminal::mention_rest(page, rows.len(), shown);
        }
        page.gap();
        self.notes().for_each(|note| page.note(&note));
        page.plain(&self.conclusion());
    }

    /// Writes a page with every row. It has no script.
    pub fn write_html(&self, file: impl Write) -> io::Result<()> {
        let page = TEMPLATE.replace("/* colours */", COLOURS);
        let (start, end) =
            page.split_once("<!-- content -->").expect("the template has a place for the content");
        let mut file = BufWriter::new(file);
        write!(file, "{start}<p id=\"conclusion\">{}</p>", escape(&self.conclusion()))?;
        for line in self.runs().into_iter().chain(self.notes()).chain(self.errors().cloned()) {
            write!(file, "<p class=\"faint\">{}</p>", escape(&line))?;
        }
        for (heading, title, has_calls, rows) in self.sections() {
            let is_shown = |title: &&str| has_calls || !title.contains("calls");
            let titles = [&[title][..], &TITLES].concat();
            let head = titles
                .iter()
                .copied()
                .filter(is_shown)
                .map(|it| format!("<th>{}", it.trim_start_matches('>')));
            write!(
                file,
                "<h2>{heading}</h2><div tabindex=\"0\"><table><thead><tr>{}<th><tbody>",
                head.format("")
            )?;
            let largest = rows[0].seconds().abs();
            for row in rows {
                let cells = titles.iter().zip(row.cells(has_calls)).filter(|(title, _)| is_shown(title));
                let cells = cells.map(|(_, cell)| format!("<td>{}", escape(&cell))).join("");
                let width = 100.0 * crate::work::ratio(row.seconds().abs(), largest);
                writeln!(
                    file,
                    "<tr class=\"{}\">{cells}<td><i style=\"width: {width:.1}%\"></i>",
                    row.verdict()
                )?;
            }
            write!(file, "</table></div>")?;
        }
        file.write_all(end.as_bytes())?;
        file.flush()
    }
}

/// For the content of an element.
fn escape(text: &str) -> String {
    Printable(text).to_string().replace('&', "&amp;").replace('<', "&lt;")
}
