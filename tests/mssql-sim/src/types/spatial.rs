//! The binary form of geometry and geography (MS-SSCLRT, version 1) and their well-known text.

use super::Kind;

const SHAPES: [&str; 7] =
    ["POINT", "LINESTRING", "POLYGON", "MULTIPOINT", "MULTILINESTRING", "MULTIPOLYGON", "GEOMETRYCOLLECTION"];
const POINT: u8 = 1;
const LINE: u8 = 2;
const POLYGON: u8 = 3;
const COLLECTION: u8 = 7;

const VALID: u8 = 4;
const ONE_POINT: u8 = 8;
const ONE_SEGMENT: u8 = 16;

/// How SQL Server writes a missing Z or M.
const ABSENT: f64 = f64::from_bits(0xFFF8 << 48);

#[derive(Default)]
pub struct Spatial {
    pub srid: i32,
    /// X, Y, Z and M.
    points: Vec<[f64; 4]>,
    /// Attribute and first point.
    figures: Vec<(u8, i32)>,
    /// Parent, first figure (-1 if empty) and type.
    shapes: Vec<(i32, i32, u8)>,
}

fn eat(text: &mut &str, token: &str) -> bool {
    text.trim_start().strip_prefix(token).map(|rest| *text = rest).is_some()
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}

fn take_int(bytes: &mut &[u8]) -> Option<i32> {
    take(bytes).map(i32::from_le_bytes)
}

/// Geography stores latitude first.
fn axes(kind: Kind) -> [usize; 2] {
    if kind == Kind::Geography { [1, 0] } else { [0, 1] }
}

impl Spatial {
    pub fn parse(text: &str, srid: i32, kind: Kind) -> Option<Self> {
        let mut spatial = Self { srid, ..Self::default() };
        let text = text.to_ascii_uppercase();
        let mut rest = text.as_str();
        spatial.parse_shape(&mut rest, -1, None)?;
        let on_earth = (4120..5000).contains(&srid) && spatial.points.iter().all(|point| point[1].abs() <= 90.0);
        (rest.trim().is_empty() && (kind == Kind::Geometry || on_earth)).then_some(spatial)
    }

    fn parse_shape(&mut self, text: &mut &str, parent: i32, implied: Option<u8>) -> Option<()> {
        let shape = implied.or_else(|| SHAPES.iter().position(|name| eat(text, name)).map(|at| at as u8 + 1))?;
        let (index, empty) = (self.shapes.len() as i32, eat(text, "EMPTY"));
        self.shapes.push((parent, if empty { -1 } else { self.figures.len() as i32 }, shape));
        if empty {
            return Some(());
        }
        if shape <= LINE {
            return self.parse_figure(text, shape, 1);
        }
        eat(text, "(").then_some(())?;
        for part in 0.. {
            match shape {
                POLYGON => self.parse_figure(text, shape, if part == 0 { 2 } else { 0 })?,
                _ => self.parse_shape(text, index, (shape != COLLECTION).then(|| shape - 3))?,
            }
            if !eat(text, ",") {
                break;
            }
        }
        eat(text, ")").then_some(())
    }

    fn parse_figure(&mut self, text: &mut &str, shape: u8, attribute: u8) -> Option<()> {
        eat(text, "(").then_some(())?;
        let (list, rest) = text.split_once(')')?;
        *text = rest;
        let first = self.points.len();
        self.figures.push((attribute, first as i32));
        for point in list.split(',') {
            let number = |word: &str| if word == "NULL" { Some(ABSENT) } else { word.parse().ok() };
            let mut numbers = point.split_whitespace().map(number).collect::<Option<Vec<f64>>>()?;
            (2..=4).contains(&numbers.len()).then_some(())?;
            numbers.resize(4, ABSENT);
            self.points.push(numbers.try_into().ok()?);
        }
        let points = &self.points[first..];
        match shape {
            POINT => points.len() == 1,
            LINE => points.len() > 1,
            _ => points.len() > 3 && points[0][..2] == points[points.len() - 1][..2],
        }
        .then_some(())
    }

    pub fn to_bytes(&self, kind: Kind) -> Vec<u8> {
        let has = |axis: usize| self.points.iter().any(|point| !point[axis].is_nan());
        let short = match (self.shapes[0].2, self.points.len()) {
            (POINT, 1) => ONE_POINT,
            (LINE, 2) => ONE_SEGMENT,
            _ => 0,
        };
        let mut bytes = self.srid.to_le_bytes().to_vec();
        bytes.extend([1, u8::from(has(2)) | u8::from(has(3)) << 1 | VALID | short]);
        if short == 0 {
            bytes.extend((self.points.len() as i32).to_le_bytes());
        }
        bytes.extend(self.points.iter().flat_map(|point| axes(kind).map(|axis| point[axis].to_le_bytes())).flatten());
        for axis in [2, 3].into_iter().filter(|axis| has(*axis)) {
            bytes.extend(self.points.iter().flat_map(|point| point[axis].to_le_bytes()));
        }
        if short == 0 {
            bytes.extend((self.figures.len() as i32).to_le_bytes());
            for (attribute, point) in &self.figures {
                bytes.push(*attribute);
                bytes.extend(point.to_le_bytes());
            }
            bytes.extend((self.shapes.len() as i32).to_le_bytes());
            for (parent, figure, shape) in &self.shapes {
                bytes.extend([parent.to_le_bytes(), figure.to_le_bytes()].concat());
                bytes.push(*shape);
            }
        }
        bytes
    }

    pub fn from_bytes(mut bytes: &[u8], kind: Kind) -> Option<Self> {
        let bytes = &mut bytes;
        let mut spatial = Self { srid: take_int(bytes)?, ..Self::default() };
        let [1 | 2, flags] = take(bytes)? else { return None };
        let short = flags & (ONE_POINT | ONE_SEGMENT);
        let count = if short == 0 { take_int(bytes)? } else { i32::from(short / ONE_POINT) };
        for _ in 0..count {
            let mut point = [ABSENT; 4];
            for axis in axes(kind) {
                point[axis] = f64::from_le_bytes(take(bytes)?);
            }
            spatial.points.push(point);
        }
        for axis in [2, 3].into_iter().filter(|axis| flags >> (axis - 2) & 1 == 1) {
            for point in &mut spatial.points {
                point[axis] = f64::from_le_bytes(take(bytes)?);
            }
        }
        if short != 0 {
            spatial.figures.push((1, 0));
            spatial.shapes.push((-1, 0, short / ONE_POINT));
            return Some(spatial);
        }
        for _ in 0..take_int(bytes)? {
            spatial.figures.push((take::<1>(bytes)?[0], take_int(bytes)?));
        }
        for _ in 0..take_int(bytes)? {
            spatial.shapes.push((take_int(bytes)?, take_int(bytes)?, take::<1>(bytes)?[0]));
        }
        (!spatial.shapes.is_empty()).then_some(spatial)
    }

    /// Well-known text with 2 or 4 dimensions.
    pub fn text(&self, dimensions: usize) -> Option<String> {
        self.shape_text(0, true, dimensions)
    }

    fn shape_text(&self, index: usize, named: bool, dimensions: usize) -> Option<String> {
        let (_, first, shape) = self.shapes[index];
        let later = self.shapes.iter().enumerate().skip(index + 1);
        let list = |parts: Option<Vec<String>>| Some(format!("({})", parts?.join(", ")));
        let body = match shape {
            _ if first < 0 => "EMPTY".to_owned(),
            POINT | LINE => self.figure_text(first as usize, dimensions)?,
            POLYGON => {
                let end = later.map(|(_, next)| next.1).find(|next| *next >= 0).unwrap_or(self.figures.len() as i32);
                list((first..end).map(|figure| self.figure_text(figure as usize, dimensions)).collect())?
            }
            _ => {
                let children = later.filter(|(_, child)| child.0 == index as i32);
                list(children.map(|(child, _)| self.shape_text(child, shape == COLLECTION, dimensions)).collect())?
            }
        };
        Some(if named { format!("{} {body}", SHAPES.get(usize::from(shape).checked_sub(1)?)?) } else { body })
    }

    fn figure_text(&self, figure: usize, dimensions: usize) -> Option<String> {
        let end = self.figures.get(figure + 1).map_or(self.points.len(), |next| next.1 as usize);
        let point_text = |point: &[f64; 4]| {
            let words: Vec<_> =
                point[..dimensions].iter().map(|number| number.to_string().replace("NaN", "NULL")).collect();
            words.join(" ").trim_end_matches(" NULL").to_owned()
        };
        let points: Vec<_> =
            self.points.get(self.figures.get(figure)?.1 as usize..end)?.iter().map(point_text).collect();
        Some(format!("({})", points.join(", ")))
    }
}
