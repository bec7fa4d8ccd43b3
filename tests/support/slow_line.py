"""Stands between a tab and its server, to hold back what either says and to change the order of answers."""

# Streamlit's socket carries everything. Its components are modules that it makes from text, so the desk's entry can
# be wrapped too: a test then decides when, and in what order, the desk hears each answer.
_SCRIPT = """(() => {
    const line = (window.line = { isUp: true, unsent: [], hearsAnswers: true, answers: [] });
    const send = WebSocket.prototype.send;
    WebSocket.prototype.send = function (message) {
        if (line.isUp) send.call(this, message);
        else line.unsent.push(() => send.call(this, message));
    };
    const RealBlob = Blob;
    window.Blob = function (parts, options) {
        const [text] = parts;
        if (typeof text !== "string" || !text.includes("class Desk ")) return new RealBlob(parts, options);
        const wrapped = text.replace("export default function", "function hear") + `
            line.lacksCases = () => desk.lacking().length > 0;
            export default function (answer) {
                if (line.hearsAnswers) return hear(answer);
                line.answers.push(() => hear(answer));
            }`;
        return new RealBlob([wrapped], options);
    };
    window.Blob.prototype = RealBlob.prototype;
})()"""


class SlowLine:
    def __init__(self, tab):
        self.tab = tab
        tab.add_init_script(_SCRIPT)

    def hold_messages(self):
        self.tab.evaluate("line.isUp = false")

    def send_messages(self):
        self.tab.evaluate("line.isUp = true; line.unsent.splice(0).forEach((send) => send())")

    def drop_messages(self):
        self.tab.evaluate("line.isUp = true; line.unsent.length = 0")

    def hold_answers(self):
        self.tab.evaluate("line.hearsAnswers = false")

    def wait_for_answers(self, count):
        self.tab.wait_for_function("count => line.answers.length >= count", arg=count)

    def give_answers_newest_first(self):
        """Also do as Streamlit does with an answer that another has overtaken: call at once what it returned."""
        self.tab.evaluate("line.hearsAnswers = true; line.answers.splice(0).reverse().forEach((hear) => hear()?.())")
