//! The last launches of processes that died with work under way.

use super::{mention_rest, optional};
use crate::findings;
use crate::last_launches::Death;
use crate::text::{Page, Table};

const MAX_PROCESSES: usize = 4;
const MAX_THREADS: usize = 4;
const MAX_LAUNCHES: usize = 8;

pub fn show(deaths: &[Death], page: &mut Page) {
    for death in deaths.iter().filter(|death| death.was_busy()).take(MAX_PROCESSES) {
        let mut table = Table::new(&[">thread", ">device", ">stream", "work", ""]);
        let busy: Vec<_> = death.threads.iter().filter(|thread| thread.was_busy()).collect();
        for thread in busy.iter().take(MAX_THREADS) {
            let id = thread.thread.to_string();
            let mut row = |device, stream, work: &str, state: &str| {
                table.row([id.clone(), optional(device), optional(stream), work.into(), state.into()]);
            };
            if thread.launches.iter().rev().skip(MAX_LAUNCHES).any(|launch| !launch.finished) {
                row(None, None, "(earlier work)", "not waited for");
            }
            for launch in thread.launches.iter().rev().take(MAX_LAUNCHES).rev() {
                let state = if launch.finished { "finished" } else { "not waited for" };
                row(launch.device, launch.stream, &launch.name, state);
            }
            thread.call.iter().for_each(|call| row(None, None, call, "did not return"));
        }
        page.section(&format!("Last launches of {}", findings::named(&death.service, &death.id)), &table);
        mention_rest(page, busy.len(), MAX_THREADS);
    }
}
