//! `rocm-otel counters`: lists the hardware counters that the machine's GPUs offer.

use std::ffi::c_int;
use std::io;

use anyhow::{Context, anyhow, ensure};
use rocm_otel_report::text::{Page, Table};
use rocprofiler_sys::{Counter, Sdk};

use crate::{console, doctor, rocprofiler};

/// Prints the counters of each model of GPU, or only those that mention `text`.
pub fn list(text: Option<&str>) -> anyhow::Result<c_int> {
    let absent =
        "there is none in $ROCM_PATH/lib, $LD_LIBRARY_PATH, /opt/rocm/lib, /usr or Python's packages";
    let installed = rocprofiler::file(rocprofiler::folders())
        .or_else(|| rocprofiler::file(doctor::default_package_folders()))
        .map_or_else(|| Err(absent.to_owned()), |file| rocprofiler::try_out(&file))
        .map_err(|why| anyhow!("counters need rocprofiler-sdk, but {why}"))?;
    // SAFETY: a child has just loaded this library without harm.
    let rocprofiler = unsafe { Sdk::load(&installed.path) }?;
    let mut gpus = rocprofiler.agents().context("rocprofiler-sdk can't list the GPUs")?;
    gpus.retain(|agent| agent.is_gpu);
    gpus.sort_by(|a, b| a.arch.cmp(&b.arch));
    ensure!(!gpus.is_empty(), "rocprofiler-sdk {} has found no GPU", installed.version);

    let (mut page, mut shown) = (Page::for_stream(&io::stdout()), 0);
    let wanted = text.unwrap_or_default().to_lowercase();
    for model in gpus.chunk_by(|a, b| a.arch == b.arch) {
        let gpu = &model[0];
        page.gap();
        page.heading(format!("{} x {} {}", model.len(), gpu.arch, gpu.product).trim_end());
        let mut counters = rocprofiler.counters(gpu.id).unwrap_or_else(|why| {
            page.line(&format!("it has no counters: {why}"));
            Vec::new()
        });
        counters.retain(|it| {
            [&it.name, &it.description].iter().any(|part| part.to_lowercase().contains(&wanted))
        });
        counters.sort_by(|a, b| a.name.cmp(&b.name));
        shown += counters.len();
        if text.is_some() { describe(&mut page, &counters) } else { page.table(&overview(&counters)) }
    }
    console::print(page.into_text())?;
    ensure!(
        shown > 0,
        text.map_or("no GPU offers counters".to_owned(), |text| format!("no counter mentions {text:?}"))
    );
    Ok(0)
}

fn origin(counter: &Counter) -> &str {
    match &*counter.block {
        _ if counter.is_constant => "constant",
        "" => "derived",
        block => block,
    }
}

fn one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn overview(counters: &[Counter]) -> Table {
    let mut table = Table::new(&["counter", "block", "description"]);
    for counter in counters {
        table.row([counter.name.clone(), origin(counter).to_owned(), one_line(&counter.description)]);
    }
    table
}

fn describe(page: &mut Page, counters: &[Counter]) {
    for counter in counters {
        page.line(&format!("{} ({})", counter.name, origin(counter)));
        page.line(&format!("    {}", one_line(&counter.description)));
        if !counter.expression.is_empty() && !counter.is_constant {
            page.line(&format!("    = {}", one_line(&counter.expression)));
        }
    }
}
