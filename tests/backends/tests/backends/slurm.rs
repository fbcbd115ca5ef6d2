//! The Slurm recipe, with the real agent and a stand-in for `srun`.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::{env, fs};

use rocm_otel_backends::{Collector, Port, Tiers};
use rocm_otel_harness::{Receiver, Run, artifacts};
use rocm_otel_runtimes::{Backend, workspace};
use serde_json::json;

use crate::support::{exporting_to, with_hip};

/// Runs one task on this machine.
const SRUN: &str = r#"#!/bin/sh
while [ "${1#--}" != "$1" ]; do shift; done
SLURM_STEP_ID=0 SLURM_PROCID=0 SLURM_LOCALID=0 SLURM_STEP_NUM_TASKS=1 exec "$@"
"#;

#[test]
fn a_job_goes_through_its_own_agent_which_delivers_all_and_ends_with_it() {
    with_hip(&[Backend::Collector], |hip| {
        let (backend, port, programs) = (Receiver::start(), Port::reserve()?, tempfile::tempdir()?);
        let variables = [("TRACES_ENDPOINT", &*backend.endpoint()), ("KEPT_PERCENT", "100")];
        let gateways = [Collector::start("deploy/gateway.yaml", &variables, json!({}))?];
        fs::write(programs.path().join("srun"), SRUN)?;
        fs::set_permissions(programs.path().join("srun"), fs::Permissions::from_mode(0o755))?;
        symlink(Backend::Collector.provide()?, programs.path().join("otelcol-contrib"))?;
        symlink(artifacts::command(), programs.path().join("rocm-otel"))?;

        let job = Run::new(workspace::root().join("deploy/slurm/job.sbatch"))
            .args(["sh", "-c", r#""$0" && [ -z "$OTEL_SERVICE_NAME" ] && exit 7"#])
            .arg(hip.program("shard").path)
            .env("PATH", format!("{}:{}", programs.path().display(), env::var("PATH")?))
            .env("AGENT_CONFIG", workspace::root().join("deploy/agent.yaml"))
            .env("AGENT_PORT", port.address.port().to_string())
            .env("GATEWAYS", Tiers::resolver(&gateways))
            .env("METRICS_ENDPOINT", backend.endpoint())
            .env("SLURM_JOB_ID", "4711")
            .env("SLURM_JOB_NAME", "train")
            .env("SLURM_JOB_NUM_NODES", "1")
            .env("SLURM_SUBMIT_DIR", ".");
        let mut job = exporting_to(job, &port.url()).spawn();
        job.expect_line("ready");
        job.send_commands(&["serve 1 5"]);
        // This also waits for the agent, which shares the job's output.
        let finished = job.finish();
        assert_eq!(finished.status.code(), Some(7));
        assert_eq!(fs::read_dir(finished.work_dir())?.count(), 0);

        let [gateway] = gateways;
        gateway.server.stop()?;
        let telemetry = backend.telemetry();
        let [kernel, _, _, _, _] = telemetry.of_type("kernel")[..] else { panic!("{telemetry:?}") };
        assert_eq!(
            ["service.name", "rocm.job.id"].map(|key| kernel.resource.text(key)),
            ["train-gpu", "4711"]
        );
        assert_eq!(telemetry.total("rocm.kernel.launches", &[]), 5.0);
        Ok(())
    });
}
