//! What a resource says, and what it must not.

use std::os::unix::fs::symlink;

use rocm_otel_host::{Gpu, gpu_resource, process_resource, process_resource_under};
use rocm_otel_model::Value::{Int, Str};
use rocm_otel_model::{Attributes, Value};

use crate::machine::{MI300, Machine};

fn resource(machine: &Machine, variables: &str) -> Attributes {
    let env = |name: &str| {
        variables.split(' ').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('=')).map(str::to_owned)
    };
    process_resource_under(machine.root(), None, &[], env)
}

#[test]
fn workers_that_inherit_an_instance_id_still_get_their_own() {
    let user = [
        ("service.instance.id", "pod-1"),
        ("service.name", "loses"),
        ("host.name", "n1"),
        ("rocm.rank", "3"),
    ]
    .map(|(key, value)| (key.into(), value.into()));
    let [a, b] = [(); 2].map(|()| process_resource(Some("chat"), &user, |_| None));
    assert_ne!(a.get("service.instance.id"), b.get("service.instance.id"));
    let Some(Str(id)) = a.get("service.instance.id") else { panic!("{a:?}") };
    assert_eq!(id.split('-').map(str::len).collect::<Vec<_>>(), [8, 4, 4, 4, 12]);
    assert!(&id[14..15] == "4" && "89ab".contains(&id[19..20]), "{id}");
    assert_eq!(
        ["rocm.inherited_instance.id", "service.name", "host.name", "rocm.rank"]
            .map(|key| a.get(key).unwrap()),
        [Str("pod-1"), Str("chat"), Str("n1"), Int(3)]
    );
}

#[test]
fn a_program_started_through_the_loader_has_its_own_name_and_no_arguments() {
    let machine = Machine::new();
    machine.write(
        "proc/self/cmdline",
        "ld.so\0--inhibit-cache\0--library-path\0/secret\0/secret/serve\0--key=secret\0",
    );
    symlink("/secret/ld-linux-x86-64.so.2", machine.root().join("proc/self/exe")).unwrap();
    let resource = resource(&machine, "HOME=/secret NODE_NAME=secret");
    assert_eq!(resource.get("service.name"), Some(Str("unknown_service:serve")));
    assert!(!format!("{resource:?}").contains("secret"));
}

#[test]
fn the_innermost_launcher_gives_the_rank() {
    let srun = "SLURM_JOB_ID=77 SLURM_PROCID=1 SLURM_LOCALID=0 SLURM_STEP_NUM_TASKS=2";
    let mpirun = "OMPI_COMM_WORLD_RANK=5 OMPI_COMM_WORLD_LOCAL_RANK=1 OMPI_COMM_WORLD_SIZE=8";
    for (variables, expected) in [
        (srun.to_owned(), [Some(1), Some(0), Some(2)]),
        (
            format!("{srun} RANK=11 LOCAL_RANK=3 WORLD_SIZE=16 TORCHELASTIC_RUN_ID=none"),
            [Some(11), Some(3), Some(16)],
        ),
        (format!("{srun} OMPI_COMM_WORLD_RANK=5 OMPI_COMM_WORLD_SIZE=8"), [Some(5), None, Some(8)]),
        (format!("{srun} PMI_RANK=1 PMI_SIZE=2"), [Some(1), Some(0), Some(2)]),
        (format!("{srun} PMI_RANK=6 PMI_SIZE=8 MPI_LOCALRANKID=2"), [Some(6), Some(2), Some(8)]),
        (format!("{srun} PMI_ID=6 PMI_PORT=n1:4000 MPI_LOCALRANKID=2"), [Some(6), Some(2), None]),
        (format!("{srun} {mpirun} RANK=21 LOCAL_RANK=1 WORLD_SIZE=32"), [Some(21), Some(1), Some(32)]),
        // Each task of the step is a job of its own.
        (format!("{srun} RANK=0 LOCAL_RANK=0 WORLD_SIZE=1"), [Some(0), Some(0), Some(1)]),
        // The program numbers the workers that it spawns.
        (format!("{srun} RANK=9 WORLD_SIZE=16"), [Some(9), None, Some(16)]),
        // The scheduler numbers the nodes.
        (format!("SLURM_JOB_ID=77 RANK=1 WORLD_SIZE=2 {mpirun}"), [Some(5), Some(1), Some(8)]),
        (format!("{srun} RANK=2 LOCAL_RANK=0 WORLD_SIZE=2"), [Some(1), Some(0), Some(2)]),
        ("SLURM_JOB_ID=77 SLURM_PROCID=0 SLURM_NTASKS=4 RANK=captain WORLD_SIZE=2".into(), [None; 3]),
    ] {
        let resource = resource(&Machine::new(), &variables);
        let found = ["rocm.rank", "rocm.local_rank", "rocm.world_size"].map(|key| resource.get(key));
        assert_eq!(found, expected.map(|number| number.map(Int)), "{variables}");
        assert_eq!(resource.get("rocm.job.id"), Some(Str("77")));
    }
}

#[test]
fn the_outermost_scheduler_names_the_job() {
    for (variables, expected) in [
        ("SLURM_JOB_ID=77 TORCHELASTIC_RUN_ID=exp PMIX_NAMESPACE=slurm.pmix.77.0", Some("77")),
        ("TORCHELASTIC_RUN_ID=exp", Some("exp")),
        ("TORCHELASTIC_RUN_ID=none PMIX_NAMESPACE=prterun-n1-42@1", Some("prterun-n1-42@1")),
        ("TORCHELASTIC_RUN_ID=none", None),
    ] {
        assert_eq!(resource(&Machine::new(), variables).get("rocm.job.id"), expected.map(Str), "{variables}");
    }
}

#[test]
fn a_pod_and_its_container_are_named() {
    let (machine, id) = (Machine::new(), "ab".repeat(32));
    let uid = "0a1b2c3d_0000_1111_2222_333344445555";
    machine.write(
        "proc/self/cgroup",
        format!("0::/kubepods.slice/kubepods-pod{uid}.slice/cri-containerd-{id}.scope\n"),
    );
    machine.write("var/run/secrets/kubernetes.io/serviceaccount/namespace", "serving");
    let resource = resource(&machine, "KUBERNETES_SERVICE_HOST=set POD_NAME=chat-0");
    assert_eq!(
        ["container.id", "k8s.pod.uid", "k8s.namespace.name", "k8s.pod.name"]
            .map(|key| resource.get(key).unwrap()),
        [&id, &uid.replace('_', "-"), "serving", "chat-0"].map(Value::Str)
    );
}

#[test]
fn only_a_host_has_its_machine_id() {
    let (mounts, id) = ("proc/self/mountinfo", "ef".repeat(16));
    let cgroup = format!("0::/docker/{id}{id}");
    for (file, text, variables, is_host) in [
        (
            mounts,
            "9 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n10 9 0:5 / /mnt rw - overlay overlay rw",
            "",
            true,
        ),
        (mounts, "9 1 0:3 /@ / rw - btrfs /dev/sda1 rw", "", true),
        (mounts, "9 1 0:3 / / rw - overlay overlay rw", "", false),
        (mounts, "9 1 0:3 / / ro - fuse.squashfuse squashfuse ro", "", false),
        (mounts, "9 1 8:1 /images/pytorch / rw - ext4 /dev/sda1 rw", "", false),
        (mounts, "", "KUBERNETES_SERVICE_HOST=set", false),
        (mounts, "", "container=podman", false),
        (".dockerenv", "", "", false),
        (".singularity.d/runscript", "", "", false),
        ("proc/self/cgroup", &cgroup, "", false),
    ] {
        let machine = Machine::new();
        machine.write("etc/machine-id", &id);
        machine.write(file, text);
        assert_eq!(
            resource(&machine, variables).get("host.id"),
            is_host.then_some(Str(&id)),
            "{file} {text}"
        );
    }
}

#[test]
fn a_pod_on_the_hosts_network_is_not_named_after_its_node() {
    let (machine, pod) = (Machine::new(), "KUBERNETES_SERVICE_HOST=set");
    machine.write("etc/hosts", "# Kubernetes-managed hosts file.\n");
    let own = resource(&machine, pod);
    assert!(own.get("host.name").is_some() && own.get("k8s.pod.name") == own.get("host.name"));
    machine.write("etc/hosts", "# Kubernetes-managed hosts file (host network).\n");
    assert_eq!(resource(&machine, pod).get("k8s.pod.name"), None);
    assert_eq!(
        resource(&machine, &format!("{pod} K8S_POD_NAME=chat-0")).get("k8s.pod.name"),
        Some(Str("chat-0"))
    );
}

#[test]
fn only_a_containers_own_mount_gives_its_id() {
    let (machine, id) = (Machine::new(), "cd".repeat(32));
    let mount = |target| {
        format!("9 8 8:1 /var/lib/docker/containers/{id}/hostname {target} rw - ext4 /dev/sda1 rw\n")
    };
    machine.write("proc/self/mountinfo", mount("/mnt/other"));
    assert_eq!(resource(&machine, "").get("container.id"), None);
    machine.write("proc/self/mountinfo", mount("/etc/hostname"));
    assert_eq!(resource(&machine, "").get("container.id"), Some(Str(&id)));
}

#[test]
fn a_gpus_resource_extends_its_process_with_what_is_known() {
    let machine = Machine::new();
    machine.gpu(1, MI300, 0x501, 0xaa);
    let process = Attributes::default().with("service.name", "chat").with("host.name", "n1");
    let expected = process.clone().with("service.name", "chat-gpu").with("hw.id", "GPU-00000000000000aa-p1");
    let expected = expected
        .with("hw.type", "gpu")
        .with("hw.vendor", "AMD")
        .with("hw.model", "AMD Instinct MI210")
        .with("hw.parent", "GPU-00000000000000aa")
        .with("rocm.gpu.arch", "gfx942")
        .with("rocm.gpu.pci_address", "0000:05:00.0")
        .with("rocm.gpu.index", 0_u32);
    assert_eq!(gpu_resource(&process, &machine.topology().gpus()[0], "-gpu"), expected);
    let unknown = gpu_resource(&process, &Gpu::unknown(5), "");
    assert_eq!((unknown.get("hw.id"), unknown.get("rocm.gpu.index")), (Some(Str("node-5")), None));
}
