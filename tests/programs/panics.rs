// Dies in the way that its argument names. Built with -C panic=abort, a panic leaves a core.

// Rust 1.63 does not have the standard library's.
fn black_box<T: Copy>(value: T) -> T {
    unsafe { std::ptr::read_volatile(&value) }
}

#[inline(never)]
fn formatted() {
    panic!("account {} is closed", black_box(7));
}

#[inline(never)]
fn literal() {
    panic!("no such account");
}

#[inline(never)]
fn unwraps() {
    black_box(black_box(None::<u32>).unwrap());
}

#[inline(never)]
fn expects() {
    black_box(black_box("seven").parse::<u32>().expect("a count"));
}

#[inline(never)]
fn indexes() {
    black_box(vec![1, 2, 3][black_box(9)]);
}

#[inline(never)]
fn aborts() {
    std::process::abort();
}

#[inline(never)]
#[allow(unconditional_recursion)]
fn recursion(depth: u64) -> u64 {
    black_box(recursion(black_box(depth + 1))) + 1
}

fn main() {
    match std::env::args().nth(1).unwrap_or_default().as_str() {
        "formatted" => formatted(),
        "literal" => literal(),
        "unwraps" => unwraps(),
        "expects" => expects(),
        "indexes" => indexes(),
        "aborts" => aborts(),
        "recursion" => drop(recursion(0)),
        "in_thread" => drop(std::thread::spawn(formatted).join()),
        _ => {}
    }
}
