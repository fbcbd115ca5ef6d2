//! A synthetic run, for `writers` to put into each format.

use fastrand::Rng;

pub const HIP: &str = "HIP_RUNTIME_API_EXT";
pub const HSA: &str = "HSA_CORE_API";
pub const MARKER: &str = "MARKER_CORE_RANGE_API";
/// In what no importer may export: the command line, the environment and paths.
pub const SECRET: &str = "hunter2";
/// The machine had been up for a few days.
const BOOT: u64 = 314_159_265_358_979;

#[derive(Clone, Copy, Default)]
pub struct When {
    pub id: u64,
    pub thread: u32,
    pub start: u64,
    pub end: u64,
}

pub struct Region {
    pub when: When,
    pub domain: &'static str,
    /// The function, or a marker's text.
    pub name: String,
    pub arguments: Vec<(&'static str, &'static str)>,
    pub status: u64,
}

pub struct Kernel {
    pub when: When,
    pub name: String,
    /// One for each hardware instance.
    pub counters: Vec<(&'static str, f64)>,
}

/// On a machine with one CPU, node 0, and one GPU, whose node is 5 and whose logical node is 1.
#[derive(Default)]
pub struct Run {
    pub pid: u32,
    pub regions: Vec<Region>,
    pub kernels: Vec<Kernel>,
    /// To the device, with their sizes.
    pub copies: Vec<(When, u64)>,
    /// With their addresses and sizes; a free's is 0.
    pub allocations: Vec<(When, u64, u64)>,
    pub scratch: Vec<(When, u64)>,
    pub thread: u32,
    pub now: u64,
    last_id: u64,
    /// The ids of the open regions.
    open: Vec<u64>,
}

impl Run {
    pub fn new(pid: u32) -> Self {
        Self { pid, thread: pid, now: BOOT, ..Self::default() }
    }

    fn tick(&mut self) -> u64 {
        self.now += 1_013;
        self.now
    }

    fn fresh_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    /// Of something that the innermost open region causes, `delay` from now.
    fn caused(&mut self, delay: u64) -> When {
        let (id, start) = (self.open.last().copied().unwrap_or_else(|| self.fresh_id()), self.tick() + delay);
        When { id, thread: self.thread, start, end: start + 507 }
    }

    pub fn region(
        &mut self,
        domain: &'static str,
        name: &str,
        inside: impl FnOnce(&mut Self),
    ) -> &mut Region {
        let (id, start) = (self.fresh_id(), self.tick());
        self.open.push(id);
        inside(self);
        self.open.pop();
        let when = When { id, thread: self.thread, start, end: self.tick() };
        self.regions.push(Region { when, domain, name: name.into(), arguments: Vec::new(), status: 0 });
        self.regions.last_mut().unwrap()
    }

    pub fn call(&mut self, name: &str) -> &mut Region {
        self.region(HIP, name, |_| {})
    }

    pub fn mark(&mut self, text: &str) {
        let when = &mut self.region(MARKER, text, |_| {}).when;
        when.end = when.start;
    }

    pub fn kernel(&mut self, name: &str) -> &mut Kernel {
        let when = self.caused(20_000);
        self.kernels.push(Kernel { when, name: name.into(), counters: Vec::new() });
        self.kernels.last_mut().unwrap()
    }

    pub fn launch(&mut self, name: &str) -> &mut Region {
        self.region(HIP, "hipLaunchKernel", |run| _ = run.kernel(name))
    }

    pub fn copy(&mut self, bytes: u64) {
        let when = self.caused(5_000);
        self.copies.push((when, bytes));
    }

    pub fn allocate(&mut self, address: u64, bytes: u64) {
        let when = self.caused(0);
        self.allocations.push((when, address, bytes));
    }

    pub fn spill(&mut self, bytes: u64) {
        let when = self.caused(0);
        self.scratch.push((when, bytes));
    }

    /// Something of everything, on a few threads and in no order.
    pub fn random(rng: &mut Rng, pid: u32) -> Self {
        let mut run = Self::new(pid);
        for thread in 0..rng.u32(1..4) {
            (run.thread, run.now) = (pid + thread, BOOT + u64::from(thread) * 7);
            run.launch("first(int)");
            run.add_random_work(rng, 3);
        }
        rng.shuffle(&mut run.regions);
        rng.shuffle(&mut run.kernels);
        run
    }

    fn add_random_work(&mut self, rng: &mut Rng, depth: u32) {
        const KERNELS: [&str; 3] = ["void gemm<float, 4>(float*, int)", "scale(float*)", "Cijk_Ailk_MT64x64"];
        const TEXTS: [&str; 6] =
            ["step", "a, b; c", r#"{"op": "mm", "n": 1}"#, "say \"hi\"", "two\nlines", "größe \\ 😀"];
        for _ in 0..rng.u32(1..7) {
            let (kernel, text) = (rng.choice(KERNELS).unwrap(), rng.choice(TEXTS).unwrap());
            match rng.u32(..10) {
                0 | 1 if depth > 0 => {
                    _ = self.region(MARKER, text, |run| run.add_random_work(rng, depth - 1))
                }
                2 => self.mark(text),
                3 => _ = self.kernel(kernel),
                4 => {
                    _ = self.region(HIP, "hipMemcpy", |run| {
                        _ = run.region(HSA, "hsa_amd_memory_async_copy", |run| run.copy(4_096))
                    })
                }
                5 => {
                    _ = self.region(HIP, "hipGraphLaunch", |run| {
                        (0..rng.u32(..5)).for_each(|_| _ = run.kernel(kernel))
                    })
                }
                6 => {
                    _ = self.region(HIP, "hipMalloc", |run| {
                        run.allocate(0x7f00_0000_0000 + rng.u64(..4) * 4_096, 1_024)
                    })
                }
                7 => {
                    let counters =
                        vec![("SQ_WAVES", 12.0), ("SQ_WAVES", f64::from(rng.u16(..))), ("VALUBusy", 24.125)];
                    self.region(HIP, "hipModuleLaunchKernel", |run| run.kernel(kernel).counters = counters);
                }
                8 => {
                    _ = self.region("RCCL_API", "ncclAllReduce", |run| {
                        _ = run.launch("ncclDevKernel_Generic(int)")
                    })
                }
                _ => _ = self.launch(kernel),
            }
        }
    }
}
