//! Hardware counters: which there are, and the two ways to read them.

use std::num::NonZeroU64;
use std::ptr::{from_ref, null, null_mut};
use std::sync::OnceLock;

use crate::layout::{CountedDispatch, CounterInfo, Dispatch, Reading, array, string};
use crate::library::{Any, Status};
use crate::{Buffer, Context, Error, Generation, Sdk};

/// A counter that a GPU offers.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Counter {
    pub id: u64,
    pub name: String,
    pub description: String,
    /// The part of the chip that counts it; empty for one that is derived.
    pub block: String,
    /// How it is derived from others, or nothing.
    pub expression: String,
    /// Whether it is a property of the GPU, such as its number of SIMDs.
    pub is_constant: bool,
}

/// Counters that one GPU can measure in one pass.
#[derive(Clone, Copy, Debug)]
pub struct CounterSet(NonZeroU64);

/// Each counter's id and value, once for each hardware instance.
pub type Readings<'a> = &'a mut dyn Iterator<Item = (u64, f64)>;

/// Counts single kernels. It must not unwind.
pub trait OnDispatch {
    /// Runs on the thread that queues a kernel, and gives what to count, and a word for [`Self::counted`].
    fn choose(dispatch: &Dispatch) -> Option<(CounterSet, u64)>;
    /// Runs on a thread of ROCm's, once the kernel has finished.
    fn counted(dispatch: &Dispatch, word: u64, readings: Readings<'_>);
}

extern "C" fn choose<const WORDS: usize, H: OnDispatch>(
    data: CountedDispatch<WORDS>,
    set: &mut u64,
    word: &mut u64,
    _: usize,
) {
    if let Some((chosen, given)) = H::choose(&data.dispatch) {
        (*set, *word) = (chosen.0.get(), given);
    }
}

unsafe extern "C" fn counted<const WORDS: usize, const REST: usize, H: OnDispatch>(
    data: CountedDispatch<WORDS>,
    first: *const Reading<REST>,
    count: usize,
    word: u64,
    sdk: &Sdk,
) {
    // SAFETY: the SDK passes that many readings.
    let readings = unsafe { array(first, count) }.iter();
    H::counted(
        &data.dispatch,
        word,
        &mut readings.map(|reading| (sdk.counter_of(reading.id), reading.value)),
    );
}

impl Sdk {
    /// The counters of an agent. This does not need ROCr to have started.
    pub fn counters(&self, agent: u64) -> Result<Vec<Counter>, Error> {
        const VERSION_0: u32 = 1;
        unsafe extern "C" fn visit(_: u64, first: *const u64, count: usize, ids: &mut Vec<u64>) -> Status {
            // SAFETY: the SDK passes that many ids.
            ids.extend(unsafe { array(first, count) });
            0
        }
        let mut ids: Vec<u64> = Vec::new();
        // SAFETY: the callback has the type that the SDK expects, and runs before this returns.
        self.check(unsafe { (self.call.counters)(agent, visit as Any, (&raw mut ids).cast()) })?;
        let describe = |id| {
            let mut info = CounterInfo {
                id,
                name: null(),
                description: null(),
                block: null(),
                expression: null(),
                flags: 0,
            };
            // SAFETY: the structure is that of the version asked for, and the SDK fills it with C strings.
            unsafe {
                self.check((self.call.counter_info)(id, VERSION_0, &mut info))?;
                let [name, description, block, expression] =
                    [info.name, info.description, info.block, info.expression].map(|text| string(text));
                Ok(Counter { id, name, description, block, expression, is_constant: info.flags & 1 != 0 })
            }
        };
        ids.into_iter().map(describe).collect()
    }

    /// Makes a set, at any time after ROCr has started.
    pub fn create_set(&self, agent: u64, counters: &[u64]) -> Result<CounterSet, Error> {
        let mut set = 0;
        // SAFETY: the SDK checks the ids and only reads the list. A set that began as other than zero would
        // be extended.
        self.check(unsafe { (self.call.create_set)(agent, counters.as_ptr(), counters.len(), &mut set) })?;
        let none = || Error { name: "PROFILE_NOT_FOUND".to_owned(), text: "the SDK made no set".to_owned() };
        NonZeroU64::new(set).map(CounterSet).ok_or_else(none)
    }

    /// Makes the SDK ask `H` about each kernel. While the context runs, all kernels run one at a time.
    pub fn count_dispatches<H: OnDispatch>(&'static self, context: Context) -> Result<(), Error> {
        let (choose, counted) = match self.generation() {
            Generation::V0_4 => (choose::<2, H> as Any, counted::<2, 2, H> as Any),
            _ => (choose::<4, H> as Any, counted::<4, 3, H> as Any),
        };
        // SAFETY: the callbacks take this generation's structures, and their data lasts.
        self.check(unsafe {
            (self.call.count_dispatches)(context.0, choose, 0, counted, from_ref(self).cast())
        })
    }

    /// Has an agent count whatever `set` holds when the context starts, from zero.
    pub fn count_device(
        &self,
        context: Context,
        buffer: Buffer,
        agent: u64,
        set: &'static OnceLock<CounterSet>,
    ) -> Result<(), Error> {
        type Setter = unsafe extern "C" fn(context: u64, set: u64) -> Status;
        unsafe extern "C" fn supply(context: u64, _: u64, setter: Setter, set: &OnceLock<CounterSet>) {
            // SAFETY: the SDK has just passed the function and the context.
            set.get().map(|set| unsafe { setter(context, set.0.get()) });
        }
        // SAFETY: the callback has the type that the SDK expects, and its data lasts.
        self.check(unsafe {
            (self.call.count_device)(context.0, buffer.0, agent, supply as Any, from_ref(set).cast())
        })
    }

    /// Reads a running context's device into its buffer, and waits for the GPU to answer.
    pub fn sample(&self, context: Context) -> Result<(), Error> {
        // SAFETY: the SDK checks the id, and without an array writes only to the buffer.
        self.check(unsafe { (self.call.sample)(context.0, 0, 0, null_mut(), null_mut()) })
    }

    pub(crate) fn counter_of(&self, reading: u64) -> u64 {
        let mut counter = u64::MAX;
        // SAFETY: it only takes the number apart.
        unsafe { (self.call.counter_of)(reading, &mut counter) };
        counter
    }
}
