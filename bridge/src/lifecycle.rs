//! The library's part in the life of its process: loading, the start of the bridge, forks, and the two steps of an
//! exit.

use std::panic;

use rocm_otel_config::Settings;
use rocm_otel_model::SECOND;

use crate::context::steps::STEPS;
use crate::domains::hip::Hip;
use crate::domains::rccl::plugin_variable;
use crate::os::guard::contain;
use crate::os::{fork, log, memory};
use crate::recorder::steps;
use crate::state::{Bridge, Hooks, Job};
use crate::{control, os, sources, worker};

/// How long disabling waits for a stream flush in progress, which seldom takes more than microseconds.
const FLUSH_TIMEOUT: u64 = SECOND / 2;

/// Starts the bridge, unless it is disabled. This may run inside another library's constructor, with the loader's
/// lock held, so it waits for no thread.
pub fn start() -> Option<&'static Bridge> {
    if fork::is_forked() || (!Bridge::is_initialised() && rocm_otel_preload::is_second_copy()) {
        return None;
    }
    fork::note_start();
    let mut for_worker = None;
    let bridge = Bridge::get_or_init(|| {
        let hooks = Hooks { before_disable, libraries_loaded: sources::libraries_loaded };
        let (bridge, consumer, jobs) = Bridge::new(set_up()?, hooks);
        for_worker = Some((consumer, jobs));
        Some(bridge)
    })?;
    if let Some((consumer, jobs)) = for_worker {
        if Bridge::apply_chosen_detail() {
            sources::detail_changed();
        }
        register_exit_handler();
        plugin_variable::offer();
        let environment = worker::read_environment();
        os::spawn_or_postpone("rocm-otel", move || {
            bridge.channel.set_worker(std::thread::current());
            contain((), || worker::run(bridge, environment, consumer, &jobs));
            bridge.exit.complete_all();
        });
        control::start(bridge);
    }
    Some(bridge)
}

/// Reads the settings and, unless they disable the library, sets up what the bridge relies on.
fn set_up() -> Option<Settings> {
    let (mut settings, problems) = Settings::read(|name| std::env::var_os(name));
    if settings.disabled {
        return None;
    }
    memory::enlarge();
    // The library has its own copy of Rust's runtime, so this leaves the hook of a Rust host alone.
    panic::set_hook(Box::new(|panic| {
        Bridge::get()
            .inspect(|it| it.disable(format!("an internal fault, which is worth reporting: {panic}")));
    }));
    os::align_clocks();
    log::install(settings.log_level);
    for problem in problems {
        match problem.is_remark() {
            true => tracing::debug!("{problem}"),
            false => tracing::warn!("{problem}"),
        }
    }
    // The application may change its directory.
    for path in [&mut settings.export.output, &mut settings.control_file].into_iter().flatten() {
        *path = std::path::absolute(&path).unwrap_or_else(|_| path.clone());
    }
    settings.detail = Bridge::first_detail(&settings);
    Some(settings)
}

fn before_disable() {
    Hip::found().inspect(|hip| hip.stop_flushing(os::now() + FLUSH_TIMEOUT));
    plugin_variable::withdraw();
}

/// Registers the exit's first step, which then runs before all destructors registered so far. HIP may be loaded
/// long after ROCr has started the bridge, so this is called again for each runtime.
pub fn register_exit_handler() {
    // SAFETY: the handler lives in a library that is never unloaded, and only its first run counts.
    unsafe { libc::atexit(before_teardown) };
}

/// The library starts nothing when it is loaded. But its API may be used, and a thread fork, before HIP starts.
extern "C" fn at_load() {
    contain((), log::note_stderr);
    // SAFETY: the handlers live in a library that is never unloaded.
    unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
}

#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = at_load;

extern "C" fn before_fork() {
    contain((), rocm_otel_preload::before_fork);
    memory::before_fork();
}

extern "C" fn in_parent() {
    memory::after_fork();
    rocm_otel_preload::after_fork(false);
}

extern "C" fn in_child() {
    memory::after_fork();
    fork::note_fork();
    Bridge::end_in_child();
    rocm_otel_preload::after_fork(true);
    STEPS.after_fork();
    contain((), || os::uncancellable(rocm_otel_host::close_leases_after_fork));
}

/// The first step of the exit. It was registered after HIP's destructors, so it runs while streams can still be
/// flushed. It exports everything, in case a later handler ends the process.
extern "C" fn before_teardown() {
    contain((), || {
        let Some(bridge) = Bridge::get().filter(|bridge| bridge.exit.begin()) else {
            return;
        };
        steps::end_at_exit();
        if let Some(hip) = Hip::get() {
            hip.check_for_fault();
        }
        bridge.exit.run_step(8, |deadline| {
            bridge.run_job(deadline, |done| Job::Flush { deadline, exiting: true, done });
            if let Some(hip) = Hip::found() {
                hip.stop_flushing(deadline);
                hip.stop_timing_replays(deadline);
            }
        });
    });
}

/// The last step, after the application's own exit handlers and static destructors, which may use HIP.
extern "C" fn at_unload() {
    before_teardown();
    contain((), || {
        let Some(bridge) = Bridge::get() else { return };
        steps::end_at_exit();
        bridge.exit.run_step(10, |deadline| {
            let answer = bridge.run_job(deadline, |done| Job::Finish { deadline, done });
            if answer.is_none() && bridge.is_running() {
                tracing::warn!("the exit's deadline has passed, so whatever was not yet exported is lost");
            }
        });
        bridge.end();
    });
}

#[used]
#[unsafe(link_section = ".fini_array")]
static AT_UNLOAD: extern "C" fn() = at_unload;
