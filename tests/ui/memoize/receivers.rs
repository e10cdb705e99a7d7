use memo_core::memoize;

struct Shop {
    markup: f64,
}

impl Shop {
    #[memoize]
    fn price(&self, base: f64) -> f64 {
        base * self.markup
    }

    #[memoize]
    fn raise(&mut self) -> f64 {
        self.markup += 1.0;
        self.markup
    }

    #[memoize(handle, key = ())]
    fn markup(&self) -> f64 {
        self.markup
    }
}

fn main() {}
