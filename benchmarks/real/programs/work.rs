//! Threads, collections, trait objects, closures and panics.
use std::collections::{BTreeMap, HashMap};
use std::hint::black_box;
use std::{env, panic, thread};

extern "C" {
    fn clock() -> i64;
}

trait Shape {
    fn step3(&self, seed: u64) -> usize;
}
struct Words<T>(T);

impl<T: std::fmt::Debug> Shape for Words<T> {
    #[inline(never)]
    fn step3(&self, seed: u64) -> usize {
        let mut words: Vec<_> = (0..500).map(|n| format!("{:?}{}", self.0, n * seed % 977)).collect();
        words.sort();
        let counts: HashMap<_, _> = words.iter().map(|word| (word.clone(), word.len())).collect();
        let ordered: BTreeMap<_, _> = counts.into_iter().collect();
        if seed % 3 == 0 {
            panic!("{}", ordered.len());
        }
        ordered.values().sum()
    }
}

#[inline(never)]
fn step2(seed: u64) -> usize {
    let shapes: [Box<dyn Shape>; 2] = [Box::new(Words(1.5)), Box::new(Words(("a", [1u8])))];
    black_box(&shapes).iter().map(|shape| shape.step3(seed)).sum()
}

#[inline(never)]
fn step1(seconds: f64) {
    let mut seed = 0;
    while (unsafe { clock() } as f64) < seconds * 1e6 {
        seed += 1;
        black_box(panic::catch_unwind(|| step2(seed)).is_ok());
    }
}

fn main() {
    let seconds: f64 = env::args().nth(1).unwrap().parse().unwrap();
    panic::set_hook(Box::new(|_| {}));
    let other = thread::spawn(move || step1(seconds));
    step1(seconds);
    other.join().unwrap();
}
