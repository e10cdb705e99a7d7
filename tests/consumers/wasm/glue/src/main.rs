//! Does what `wasm-bindgen --target nodejs --out-dir bound MODULE` does, and builds much sooner.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let module = std::env::args().nth(1).ok_or("usage: glue MODULE")?;
    let mut bindgen = wasm_bindgen_cli_support::Bindgen::new();
    Ok(bindgen.input_path(module).nodejs(true)?.generate("bound")?)
}
