// Evaluated in a page: lists the text that is hard to read, and whatever overflows sideways.
() => {
  const faults = new Set();
  const nameOf = (element) => element.localName + (element.id ? `#${element.id}` : [...element.classList].map((name) => `.${name}`).join(""));
  const shown = [...document.querySelectorAll("body *")].filter((element) => element.checkVisibility({ visibilityProperty: true }));

  // A colour is [red, green, blue, alpha], each from 0 to 1, with the first three multiplied by the last.
  function parse(colour) {
    if (colour === "none") return [0, 0, 0, 0];
    if (!/^(rgba?\(|color\(srgb )/.test(colour)) throw new Error(`cannot read the colour ${colour}`);
    const [red, green, blue, alpha = 1] = colour.match(/[\d.]+(e-\d+)?/g).map(Number);
    const scale = colour.startsWith("rgb") ? alpha / 255 : alpha;
    return [red * scale, green * scale, blue * scale, alpha];
  }
  const over = (top, below) => top.map((part, index) => part + below[index] * (1 - top[3]));
  const faded = (colour, opacity) => colour.map((part) => part * opacity);

  const layers = new Map();
  function layerOf(element) {
    if (!layers.has(element)) {
      const { backgroundColor, opacity } = getComputedStyle(element);
      layers.set(element, { ground: parse(backgroundColor), opacity });
    }
    return layers.get(element);
  }

  // What reaches the screen of a colour that is painted inside this element.
  function painted(colour, element) {
    const box = element.matches("text") && element.parentElement.querySelector(":scope > rect");
    if (box) colour = over(colour, parse(getComputedStyle(box).fill));
    for (let layer = element; layer; layer = layer.parentElement) {
      const { ground, opacity } = layerOf(layer);
      colour = faded(over(colour, ground), opacity);
    }
    return over(colour, layerOf(document.body).ground);
  }

  function luminance(colour) {
    const [red, green, blue] = colour.map((part) => (part <= 0.04045 ? part / 12.92 : ((part + 0.055) / 1.055) ** 2.4));
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
  }

  function measure(element, pseudo, note) {
    const style = getComputedStyle(element, pseudo);
    const ink = element instanceof SVGElement ? faded(parse(style.fill), style.fillOpacity) : parse(style.color);
    const pair = [faded(ink, pseudo ? style.opacity : 1), parse("none")].map((colour) => luminance(painted(colour, element)) + 0.05);
    const ratio = Math.max(...pair) / Math.min(...pair);
    if (ratio < 4.5) faults.add(`${nameOf(element)}${pseudo ?? ""} has a contrast of ${ratio.toFixed(2)}${note}`);
  }

  function measureAll(note) {
    layers.clear();
    for (const element of shown) {
      const hasText = [...element.childNodes].some((node) => node.nodeType === Node.TEXT_NODE && node.data.trim());
      if (hasText || element.matches("input:not([type=checkbox]), select, textarea")) measure(element, null, note);
      if (element.placeholder) measure(element, "::placeholder", note);
      for (const pseudo of ["::before", "::after"]) {
        if (/^".*\S.*"/.test(getComputedStyle(element, pseudo).content)) measure(element, pseudo, note);
      }
    }
  }

  for (const element of [document.documentElement, ...shown]) {
    if (element.matches(".graph, input, select, svg, svg *")) continue;
    const { overflowX, textOverflow, position } = getComputedStyle(element);
    const isEdge = element === document.documentElement || (overflowX !== "visible" && textOverflow !== "ellipsis");
    if (isEdge && element.scrollWidth > element.clientWidth + 1) faults.add(`${nameOf(element)} overflows sideways`);
    const { left, right } = element.getBoundingClientRect();
    if (position === "fixed" && (left < 0 || right > innerWidth)) faults.add(`${nameOf(element)} is off the screen`);
  }

  measureAll("");
  // The notice is what dims a page, and no timer can hide it again before this function ends.
  const notice = document.getElementById("notice");
  const wasHidden = notice.hidden;
  notice.hidden = false;
  shown.push(notice, ...notice.children);
  measureAll(" when stale");
  notice.hidden = wasHidden;
  return [...faults];
}
