//! The records of one thread that launches a mix of kernels flat out, under `all`.

use rocm_otel_model::{
    Arguments, Call, CorrelationId, Device, Domain, Export, Geometry, Operation, OperationDetails, SECOND,
    Stream, Symbol, Work,
};

/// The backlog at which the bridge's worker is woken.
const LAUNCHES_A_RUN: usize = 4_096;
const KERNELS: u64 = 32;
pub const GEOMETRY: Geometry = Geometry { grid: [65_536, 1, 1], workgroup: [256, 1, 1], shared_bytes: 0 };

/// What the worker finds in the rings: the calls of one thread, and then the kernels of another.
pub struct Run {
    pub calls: Vec<Call>,
    pub kernels: Vec<Operation>,
    pub now: u64,
}

impl Run {
    pub fn spans(&self) -> usize {
        self.calls.len() + self.kernels.len()
    }
}

pub struct Launches {
    function: Symbol,
    pub kernels: Vec<Symbol>,
    last: CorrelationId,
}

impl Launches {
    pub fn new() -> Self {
        let symbol = |n| {
            format!(
                "_ZN2at6native29vectorized_elementwise_kernelILi{n}ENS0_11FillFunctorIfEESt5arrayIPcLm1EEEEviT0_T1_"
            )
        };
        let kernels = (0..KERNELS).map(|n| Symbol::new(&symbol(n))).collect();
        Self { function: Symbol::new("hipLaunchKernel"), kernels, last: CorrelationId::MIN }
    }

    pub fn next_run(&mut self) -> Run {
        let (calls, kernels): (Vec<_>, Vec<_>) = (0..LAUNCHES_A_RUN).map(|_| self.launch()).unzip();
        Run { now: kernels.last().map_or(0, |kernel| kernel.end), calls, kernels }
    }

    fn launch(&mut self) -> (Call, Operation) {
        self.last = self.last.saturating_add(1);
        let (id, start) = (self.last, SECOND + self.last.get() * 2_000);
        let scattered = id.get().wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        let kernel = self.kernels[(scattered % KERNELS) as usize];
        let call = Call {
            id,
            enclosing: None,
            function: self.function,
            domain: Domain::Hip,
            thread: 123_456,
            start,
            end: start + 1_500,
            stream: Some(Stream { device: 0, id: 1 }),
            error: None,
            arguments: Arguments::Launch { kernel: Some(kernel), geometry: Some(GEOMETRY) },
            queued: 1,
            queued_at_least: 0,
            weight: 1,
            export: Export::Forced,
            opens_unit: false,
            trivial: false,
            kind: None,
            stack: Default::default(),
        };
        let operation = Operation {
            call: Some(id),
            work: Work::Kernel(kernel),
            device: Device::Node(1),
            queue: 0,
            start: start + 5_000,
            end: start + 5_500 + scattered % 1_500,
            details: OperationDetails::default(),
        };
        (call, operation)
    }
}
