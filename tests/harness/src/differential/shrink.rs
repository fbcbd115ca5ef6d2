//! Makes a failing script smaller. The interpreter accepts any script that these steps produce.

use super::{Op, Script};

/// The smallest script that it finds for which `fails` still holds.
pub fn shrink(mut script: Script, mut fails: impl FnMut(&Script) -> bool) -> Script {
    loop {
        let before = script.clone();
        shrink_block(&mut script, &mut Vec::new(), &mut fails);
        if script == before {
            return script;
        }
    }
}

/// The block that `path` leads to, by the index of a line at each level.
fn block<'a>(script: &'a mut Script, path: &[usize]) -> &'a mut Vec<Op> {
    path.iter().fold(&mut script.0, |ops, &index| ops[index].body.as_mut().unwrap())
}

fn shrink_block(script: &mut Script, path: &mut Vec<usize>, fails: &mut impl FnMut(&Script) -> bool) {
    let mut attempt = |script: &mut Script, change: &dyn Fn(&mut Vec<Op>)| {
        let mut changed = script.clone();
        change(block(&mut changed, path));
        let kept = fails(&changed);
        if kept {
            *script = changed;
        }
        kept
    };
    // Removes ever shorter runs of lines, starting from the end.
    let mut run = block(script, path).len();
    while run > 1 {
        run = run.div_ceil(2);
        let mut end = block(script, path).len();
        while end > 0 {
            let start = end.saturating_sub(run);
            attempt(script, &|ops| drop(ops.drain(start..end)));
            end = start;
        }
    }
    for index in (0..block(script, path).len()).rev() {
        let op = block(script, path)[index].clone();
        let can_be_unwrapped = ["repeat", "fork", "child", "hold", "memory"].contains(&op.name.as_str());
        let unwrap = |ops: &mut Vec<Op>| drop(ops.splice(index..=index, op.body.iter().flatten().cloned()));
        if can_be_unwrapped && attempt(script, &unwrap) {
            continue;
        }
        let mut times = op.number("times") / 4;
        while times > 1 && attempt(script, &|ops| ops[index] = op.clone().with("times", times)) {
            times /= 4;
        }
    }
    for index in 0..block(script, path).len() {
        if block(script, path)[index].body.is_some() {
            path.push(index);
            shrink_block(script, path, fails);
            path.pop();
        }
    }
}
