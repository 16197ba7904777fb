"""The 120 actions of NTU RGB+D (Shahroudy et al. 2016, Liu et al. 2019), with shortened names."""

_NAMES = """
drink water, eat meal, brush teeth, brush hair, drop, pick up, throw, sit down, stand up, clap,
read, write, tear up paper, put on jacket, take off jacket, put on shoe, take off shoe,
put on glasses, take off glasses, put on hat, take off hat, cheer up, wave hand, kick something,
reach into pocket, hop, jump up, phone call, play with phone, type on keyboard, point to something,
take a selfie, check time, rub hands, nod or bow, shake head, wipe face, salute,
put palms together, cross hands in front, sneeze or cough, stagger, fall, headache, chest pain,
back pain, neck pain, nausea, fan self, punch person, kick person, push person, pat on back,
point at person, hug, give object, touch pocket, shake hands, walk towards, walk apart,
put on headphones, take off headphones, shoot at basket, bounce ball, swing tennis bat,
juggle table tennis ball, hush, flick hair, thumb up, thumb down, OK sign, victory sign,
staple book, count money, cut nails, cut paper, snap fingers, open bottle, sniff, squat down,
toss coin, fold paper, ball up paper, play magic cube, cream on face, cream on hand, put on bag,
take off bag, put into bag, take out of bag, open box, move heavy object, shake fist, throw up hat,
hands up, cross arms, arm circles, arm swings, run on the spot, butt kicks, cross toe touch,
side kick, yawn, stretch, blow nose, hit with object, wield knife, knock over, grab belongings,
shoot with gun, step on foot, high five, cheers and drink, carry together, take photo of person,
follow, whisper, exchange things, support somebody, rock paper scissors
"""

CLASSES = tuple(name.strip() for name in _NAMES.split(","))
