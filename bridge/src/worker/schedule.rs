//! When metrics go out. Back ends charge for points, so an endpoint gets them seldom. Files get them often,
//! since a signal may end the process at any time.

use rocm_otel_config::Settings;

use crate::os::nanoseconds;

/// Where metrics have to go now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Due {
    Everywhere,
    Files,
    /// Only the files are due, and there is no output folder.
    Nowhere,
}

struct Timer {
    period: u64,
    next: u64,
}

impl Timer {
    /// Keeps its phase, unless a whole period has been missed.
    fn fires(&mut self, now: u64) -> bool {
        let fires = now >= self.next;
        if fires {
            self.next = if now - self.next < self.period { self.next } else { now } + self.period;
        }
        fires
    }
}

pub struct Schedule {
    endpoint: Timer,
    files: Timer,
    /// Writes to the files ahead of their interval while there is new data.
    while_busy: Option<Timer>,
    has_files: bool,
}

impl Schedule {
    pub fn new(settings: &Settings, now: u64) -> Self {
        let timer = |period| Timer { period: nanoseconds(period), next: now + nanoseconds(period) };
        let has_files = settings.export.output.is_some();
        Self {
            endpoint: timer(settings.endpoint_metric_interval),
            files: timer(settings.metric_interval),
            while_busy: (has_files && settings.busy_metric_interval < settings.metric_interval)
                .then(|| timer(settings.busy_metric_interval)),
            has_files,
        }
    }

    pub fn due(&mut self, now: u64, has_new_data: bool) -> Option<Due> {
        let for_new_data =
            self.while_busy.as_mut().is_some_and(|while_busy| while_busy.fires(now)) && has_new_data;
        let for_files = self.files.fires(now) || for_new_data;
        if self.endpoint.fires(now) {
            return Some(Due::Everywhere);
        }
        for_files.then_some(if self.has_files { Due::Files } else { Due::Nowhere })
    }

    /// Notes an export, for whatever reason.
    pub fn exported(&mut self, now: u64) {
        self.while_busy.iter_mut().for_each(|while_busy| while_busy.next = now + while_busy.period);
    }
}

#[cfg(test)]
mod tests {
    use rocm_otel_model::SECOND;

    use super::*;

    /// The seconds at which `wanted` is due in five minutes of ticks.
    fn times(variables: &[(&str, &str)], is_busy: bool, wanted: Due) -> Vec<u64> {
        let (settings, _) =
            Settings::read(|name| variables.iter().find(|pair| pair.0 == name).map(|pair| pair.1.into()));
        let mut schedule = Schedule::new(&settings, 0);
        let mut is_due =
            |now: u64| schedule.due(now, is_busy).inspect(|_| schedule.exported(now)) == Some(wanted);
        let ticks = (1..=3_000).map(|tick| tick * SECOND / 10);
        ticks.filter(|now| is_due(*now)).map(|now| now / SECOND).collect()
    }

    #[test]
    fn an_endpoint_gets_metrics_once_a_minute_however_often_files_do() {
        let both = [("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:1"), ("ROCM_OTEL_OUTPUT", "out")];
        for (variables, is_busy) in [(&both[..1], true), (&both[..1], false), (&both, true), (&both, false)] {
            assert_eq!(times(variables, is_busy, Due::Everywhere), [60, 120, 180, 240, 300]);
        }
        assert_eq!(times(&both[..1], true, Due::Files), [0; 0]);
        assert_eq!(times(&both, false, Due::Files).len(), 25);
        assert!(times(&both, true, Due::Files).len() > 200);
    }

    #[test]
    fn an_interval_that_is_set_is_the_only_one() {
        let variables = [("OTEL_METRIC_EXPORT_INTERVAL", "100000"), ("ROCM_OTEL_OUTPUT", "out")];
        assert_eq!(times(&variables, true, Due::Everywhere), [100, 200, 300]);
        assert_eq!(times(&variables, true, Due::Files), [0; 0]);
    }
}
