//! A terminal's screen as an SVG. Bars and borders are drawn as shapes, so that no font leaves gaps in them.

use vt100::{Cell, Color, Screen};

const WIDTH: usize = 8;
const HEIGHT: usize = 18;
const MARGIN: usize = 12;
const PAPER: &str = "#14181f";

fn ink(cell: &Cell) -> &'static str {
    match cell.fgcolor() {
        Color::Idx(1) => "#ff7b72",
        Color::Idx(2) => "#56d364",
        Color::Idx(3) => "#e3b341",
        Color::Idx(6) => "#56d4dd",
        _ if cell.dim() => "#8b949e",
        _ => "#d8dee6",
    }
}

fn shapes(cell: &Cell, x: usize, y: usize) -> String {
    let (paper, ink) = if cell.inverse() {
        (Some(ink(cell)), PAPER)
    } else {
        (None, ink(cell))
    };
    let bar = |height: usize, fill: &str| {
        format!(
            r#"<path d="M{x} {}h{WIDTH}v-{height}h-{WIDTH}z" fill="{fill}"/>"#,
            y + HEIGHT
        )
    };
    let ([left, middle, right], [top, centre, bottom]) = (
        [x, x + WIDTH / 2, x + WIDTH],
        [y, y + HEIGHT / 2, y + HEIGHT],
    );
    let border = |from: usize, to: usize| {
        format!(r##"<path d="M{from} {centre}H{middle}V{to}" fill="none" stroke="#57606a"/>"##)
    };
    let mark = match cell.contents().chars().next().unwrap_or(' ') {
        ' ' => String::new(),
        block @ '▁'..='█' => bar((block as usize - '▀' as usize) * HEIGHT / 8, ink),
        '─' => border(left, centre) + &border(right, centre),
        '│' => border(middle, top) + &border(middle, bottom),
        '┌' => border(right, bottom),
        '┐' => border(left, bottom),
        '└' => border(right, top),
        '┘' => border(left, top),
        letter => {
            let weight = if cell.bold() {
                r#" font-weight="bold""#
            } else {
                ""
            };
            format!(
                r#"<text x="{x}" y="{}" fill="{ink}"{weight}>&#{};</text>"#,
                bottom - 5,
                u32::from(letter)
            )
        }
    };
    paper.map_or(String::new(), |fill| bar(HEIGHT, fill)) + &mark
}

pub fn of(screen: &Screen) -> String {
    let (rows, columns) = screen.size();
    let (width, height) = (
        usize::from(columns) * WIDTH + 2 * MARGIN,
        usize::from(rows) * HEIGHT + 2 * MARGIN,
    );
    let line = |row: u16| -> String {
        let cells = (0..columns)
            .filter_map(|column| Some((usize::from(column), screen.cell(row, column)?)));
        cells
            .map(|(column, cell)| {
                shapes(
                    cell,
                    MARGIN + column * WIDTH,
                    MARGIN + usize::from(row) * HEIGHT,
                )
            })
            .collect()
    };
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" font-family="monospace" font-size="13" shape-rendering="crispEdges">
<rect width="{width}" height="{height}" fill="{PAPER}"/>
{}
</svg>
"#,
        (0..rows).map(line).collect::<Vec<_>>().join("\n")
    )
}
